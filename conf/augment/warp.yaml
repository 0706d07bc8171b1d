# Changes each clip's speed and pitch, mixes in other clips, and imitates other microphones.
defaults:
  - filter
  - _self_

stretch:
  factor: 1.3
remix:
  probability: 0.3
band_shift:
  bins: 5
