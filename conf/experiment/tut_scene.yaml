# @package _global_
# Tonami et al.'s CNN for scenes alone.
defaults:
  - tut_mtl
  - _self_

tasks: [scene]
alpha: 0
selection: { metric: scene_f1 }
