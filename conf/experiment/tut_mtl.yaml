# @package _global_
# Tonami et al. (2019): events with scenes, Equation 12.
defaults:
  - override /dataset: tut
  - override /model: tonami
  - override /weighting: additive
  - override /augment: none

tasks: [events, scene]
alpha: 0.01
quotas: { strong: 64, weak: 0, unlabelled: 0 }
loss: { gamma: 0, zeta: 0 }
optimizer: { lr: 2.0e-4, ramp_epochs: 0 }
teacher: null
selection: { metric: frame_f1 }
post_processing: { median_frames: 1, search_up_to: null, silence_absent: false }
trainer: { max_epochs: 300 }
