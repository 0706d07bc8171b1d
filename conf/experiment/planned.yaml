# @package _global_
# `recommended`, fitted to your recordings and aimed at whole events.
defaults:
  - recommended
  - override /plan: auto
  - override /augment: filter
  - _self_

tasks: [events, boundaries]
alpha: 0.5
model:
  any_gain: true
  frame_head: { gru_units: 128 }
random_crops: true
event_share: 0.33
start_at_priors: true
optimizer: { weight_decay: 0.1 }
selection: { metric: event_f1 }
