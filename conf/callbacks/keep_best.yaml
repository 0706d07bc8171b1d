# The checkpoints of the best validations, in logs/version_N/checkpoints.
keep_best:
  _target_: pytorch_lightning.callbacks.ModelCheckpoint
  monitor: validation/score
  mode: max
  save_top_k: 3
  filename: step{step:06d}
  auto_insert_metric_name: false
