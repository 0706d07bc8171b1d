# A narrow CNN14 on fewer frames, to train from scratch on a CPU. It needs pretrained=null.
defaults:
  - cnn14
  - _self_

features: { hop: 320 }
shared:
  channels: [8, 16, 32, 64, 64, 128]
  time_pooling: [2, 2, 2, 1, 1, 1]
frame_head: { gru_units: 64, gru_layers: 1 }
conv_dropout: 0
head_dropout: 0.2
