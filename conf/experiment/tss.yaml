# @package _global_
# The two-stage system with a single branch.
defaults:
  - override /stage1: cnn14

tasks: [events]
alpha: 1
