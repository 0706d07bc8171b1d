# @package _global_
# The DCASE 2022 baseline.
defaults:
  - override /model: crnn
  - override /augment: mixup

tasks: [events]
alpha: 1
skip_sources: [strong_real]
loss: { gamma: 0, zeta: 0 }
post_processing: { search_up_to: null, silence_absent: false }
