# The augmentations of `warp`, at strengths chosen to suit the training data and the length of the run.
defaults:
  - filter
  - _self_

stretch:
  factor: auto
remix:
  probability: auto
band_shift:
  bins: auto
  whole_bands: true
