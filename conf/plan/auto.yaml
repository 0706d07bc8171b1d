# @package _global_
# The feature settings are chosen from the training recordings. A value that you give is kept.
model:
  features:
    sample_rate: auto
    lowest_hz: auto
    highest_hz: auto
    hop: auto
    window_size: auto
    clip_seconds: auto
