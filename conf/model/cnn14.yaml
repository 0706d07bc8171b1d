# Khandelwal and Das's stage 1 network: PANNs' CNN14 under a BiGRU.
features: # the settings of the 16 kHz weights; loading the 32 kHz weights changes them to match
  sample_rate: 16000
  clip_seconds: 10
  window: hann
  window_size: 512
  hop: 160
  bands: 64
  lowest_hz: 50
  highest_hz: 8000
  power: 2
  mel_scale: slaney
  db_range: [-100, 80]
scaling: batch_norm
contrast: false # a second input channel: each band minus its mean over the clip
shared:
  block: cnn14
  channels: [64, 128, 256, 512, 1024, 2048]
  band_pooling: [2, 2, 2, 2, 2, 2]
  time_pooling: [2, 2, 1, 1, 1, 1]
frame_branch: { block: cnn14, channels: [], band_pooling: [], time_pooling: [] }
clip_branch: # the scene task's blocks; each key follows frame_branch unless it is set
  block: ${..frame_branch.block}
  kernel: ${oc.select:..frame_branch.kernel,[3,3]}
  channels: ${..frame_branch.channels}
  band_pooling: ${..frame_branch.band_pooling}
  time_pooling: ${..frame_branch.time_pooling}
shared_blocks: null # a number of blocks, or all, which shares the GRU too; null shares the blocks in `shared`
frame_head: { gru_units: 1024, gru_layers: 2, hidden_units: null, attention: true }
clip_head: { hidden_units: null, flatten: false }
conv_dropout: 0.2
head_dropout: 0.5
norm_momentum: 0.1
