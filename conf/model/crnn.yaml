# The DCASE 2022 baseline: ordinary convolutions, and each clip scaled by its own range.
defaults:
  - fdy_crnn
  - _self_

scaling: clip_range
frame_branch:
  block: gated
