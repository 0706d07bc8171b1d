defaults:
  - mixup
  - _self_

shift:
  deviation: 90 # input frames
time_mask:
  frames: [7, 30] # output frames
filter:
  db: [-4.5, 6]
  bands: [2, 4]
  narrowest: 4
