# @package _global_
# Stage 2 with the ACC branch, without pseudo-labels.
tasks: [events, acc]
alpha: 0.8
