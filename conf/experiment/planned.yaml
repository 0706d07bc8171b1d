# @package _global_
# `recommended`, fitted to your recordings and aimed at whole events.
defaults:
  - recommended
  - override /plan: auto
  - override /augment: warp_whole_bands
  - _self_

tasks: [events, boundaries]
alpha: 0.5
start_at_priors: true
selection: { metric: event_f1 }
