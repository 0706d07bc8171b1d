defaults:
  - /model/cnn14@model
  - /augment/stage1@augment
  - /trainer/default@trainer
  - /tagging@_here_
  - /encoding@_here_
  - _self_

seed: 1 # independent of the run's seed, so that a sweep over seeds shares one tagger
trainer: # these follow stage 2's trainer; the number of epochs does not
  accelerator: ${trainer.accelerator}
  devices: ${trainer.devices}
  num_nodes: ${trainer.num_nodes}
  precision: ${trainer.precision}
  compile: ${trainer.compile}
  max_steps: ${trainer.max_steps}
  max_time: ${trainer.max_time}
  enable_progress_bar: ${trainer.enable_progress_bar}
