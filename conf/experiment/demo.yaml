# @package _global_
# Events, ACC and scenes on the built-in corpus.
defaults:
  - override /dataset: synthetic
  - override /model: small

tasks: [events, acc, scene]
quotas: { strong: 8, weak: 2, unlabelled: 2 }
optimizer: { lr: 1.0e-2, ramp_epochs: 0.5 }
teacher: { decay: 0.9, consistency: 0.5 }
trainer: { max_epochs: 6, check_val_every_n_epoch: 2 }
