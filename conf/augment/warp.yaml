# The same sounds at other speeds and pitches, in other company and through other microphones.
defaults:
  - filter
  - _self_

stretch:
  factor: 1.3
remix:
  probability: 0.3
band_shift:
  bins: 5
