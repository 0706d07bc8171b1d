# @package _global_
# Stage 1 alone.
defaults:
  - /tagging@_global_
  - override /model: cnn14
  - override /augment: stage1

alpha: 1
