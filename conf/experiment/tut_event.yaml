# @package _global_
# Tonami et al.'s CRNN for events alone.
defaults:
  - tut_mtl
  - _self_

tasks: [events]
alpha: 0
