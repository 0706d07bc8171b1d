# Three narrow CNN14 blocks on fewer frames, to train from scratch on a CPU. It needs pretrained=null.
defaults:
  - cnn14
  - _self_

features: { hop: 512 }
shared:
  channels: [16, 32, 64]
  band_pooling: [2, 2, 2]
  time_pooling: [4, 2, 2]
frame_head: { gru_units: 64, gru_layers: 1 }
conv_dropout: 0
head_dropout: 0.2
