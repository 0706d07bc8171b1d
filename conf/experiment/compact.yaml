# @package _global_
# A small network for everyday sounds up to 8 kHz, with fixed settings. `recommended` builds on it.
defaults:
  - override /model: compact
  - override /augment: warp
  - override /grouping: auto

tasks: [events, acc]
alpha: 1
model: { shared_blocks: all }
quotas: { strong: 8, weak: 2, unlabelled: 2 }
balance_classes: true
loss: { gamma: 0, zeta: 0, weak_weight: 0.1 }
optimizer: { name: muon, lr: 5.0e-3, weight_decay: 0.6, ramp_epochs: 0, fitted: { rise: 0.05, fall: 0.7 } }
teacher: { decay: 0.99, consistency: 1 }
post_processing: { method: best, silence_absent: false }
trainer:
  max_epochs: null
  max_steps: ${unless_any:6000,${trainer.max_time},${trainer.max_epochs}}
  check_val_every_n_epoch: null # with only a few weak clips, an epoch would last only a few steps
  val_check_interval: 1000
