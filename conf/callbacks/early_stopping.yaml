early_stopping:
  _target_: pytorch_lightning.callbacks.EarlyStopping
  monitor: validation/score # selection.metric, for the better of student and teacher
  mode: max
  patience: 20 # validations without a higher score
  min_delta: 0
