# @package _global_
# The two-stage system with the ACC branch.
defaults:
  - override /stage1: cnn14

tasks: [events, acc]
alpha: 0.8
