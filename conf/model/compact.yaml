# A narrow CRNN on coarse features. Its steps are cheap, so it learns the most in a given time.
defaults:
  - fdy_crnn
  - _self_

features: { window: hann, window_size: 1024, hop: 512, bands: 64, power: 2 }
contrast: true
shared: { block: max }
frame_branch:
  block: max
  channels: [16, 32, 64, 128]
  band_pooling: [2, 2, 2, 2]
  time_pooling: [1, 1, 1, 1]
frame_head: { gru_units: 64, gru_layers: 1 }
conv_dropout: 0
head_dropout: 0.1
norm_momentum: 0.05
