# A later network by the authors of model=tonami.
defaults:
  - tonami
  - _self_

shared:
  kernel: [3, 3]
  band_pooling: [8, 2, 2]
clip_branch:
  channels: [256, 256]
  time_pooling: [25, 20]
frame_head: { gru_units: 64 }
clip_head: { hidden_units: 32 }
head_dropout: 0.15
