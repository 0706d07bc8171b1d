# @package _global_
# Adapts to your recordings: each setting that is `auto` is chosen from the training data.
defaults:
  - compact
  - /plan/auto
  - override /augment: auto
  - _self_

tasks: [events, boundaries]
alpha: 0.5
model:
  any_gain: auto
  frame_head: { gru_units: 128 }
  head_dropout: auto
quotas: { strong: auto }
random_crops: true
event_share: 0.33
start_at_priors: true
optimizer: { weight_decay: auto }
teacher: { consistency: auto }
selection: { metric: auto }
