# A tagger that trains from scratch on a CPU.
defaults:
  - cnn14
  - /model/cnn14_narrow@model
  - _self_

pretrained: null
