# @package _global_
# The control: tss_mtl with groups of dissimilar sounds.
defaults:
  - tss_mtl
  - override /grouping: desed_dissimilar
