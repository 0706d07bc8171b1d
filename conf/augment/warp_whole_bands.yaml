defaults:
  - warp
  - _self_

band_shift:
  whole_bands: true
