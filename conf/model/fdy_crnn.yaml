# Khandelwal and Das's stage 2 network.
features:
  sample_rate: 16000
  clip_seconds: 10
  window: hamming
  window_size: 2048
  hop: 256
  bands: 128
  lowest_hz: 0
  highest_hz: 8000
  power: 1
  mel_scale: htk
  db_range: [-50, 80]
scaling: training_set
contrast: false # a second input channel: each band minus its mean over the clip
shared:
  block: gated
  channels: [16]
  band_pooling: [2]
  time_pooling: [2]
frame_branch: # events and ACC each get one
  block: dynamic
  channels: [32, 64, 128, 128, 128, 128]
  band_pooling: [2, 2, 2, 2, 2, 2]
  time_pooling: [2, 1, 1, 1, 1, 1]
clip_branch: # the scene task's blocks; each key follows frame_branch unless it is set
  block: ${..frame_branch.block}
  kernel: ${oc.select:..frame_branch.kernel,[3,3]}
  channels: ${..frame_branch.channels}
  band_pooling: ${..frame_branch.band_pooling}
  time_pooling: ${..frame_branch.time_pooling}
shared_blocks: null # a number of blocks, or all, which shares the GRU too; null shares the blocks in `shared`
frame_head: { gru_units: 128, gru_layers: 2, hidden_units: null, attention: true }
clip_head: { hidden_units: null, flatten: false }
conv_dropout: 0.5
head_dropout: 0.5
norm_momentum: 0.99
