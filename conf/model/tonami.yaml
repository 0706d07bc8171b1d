# Tonami et al. (2019), Table 1.
features:
  sample_rate: 44100
  clip_seconds: 10
  window: hamming
  window_size: 1764 # 40 ms
  hop: 882 # 20 ms
  bands: 64
  lowest_hz: 0
  highest_hz: 22050
  power: 2
  mel_scale: slaney
  db_range: [-100, 80]
scaling: training_set
contrast: false # a second input channel: each band minus its mean over the clip
shared:
  block: max
  kernel: [3, 1] # along frequency
  channels: [128, 128, 128]
  band_pooling: [8, 4, 2]
  time_pooling: [1, 1, 1]
frame_branch: { block: max, channels: [], band_pooling: [], time_pooling: [] }
clip_branch:
  block: max
  channels: [64, 16]
  band_pooling: [1, 1]
  time_pooling: [10, 5]
shared_blocks: null # a number of blocks, or all, which shares the GRU too; null shares the blocks in `shared`
frame_head: { gru_units: 32, gru_layers: 1, hidden_units: 32, attention: false }
clip_head: { hidden_units: null, flatten: true }
conv_dropout: 0
head_dropout: 0
norm_momentum: 0.1
