# A narrow FDY-CRNN on coarser features, which learns simple sounds in seconds.
defaults:
  - fdy_crnn
  - _self_

features:
  hop: 1024
  bands: 48
shared:
  channels: [8]
frame_branch:
  channels: [16, 16]
  band_pooling: [2, 2]
  time_pooling: [1, 1]
frame_head: { gru_units: 24, gru_layers: 1 }
conv_dropout: 0
head_dropout: 0.1
norm_momentum: 0.1
