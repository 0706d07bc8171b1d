# @package _global_
# Stage 2 with a single branch, without pseudo-labels.
tasks: [events]
alpha: 1
