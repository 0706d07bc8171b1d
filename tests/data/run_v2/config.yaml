dataset: {name: synthetic, root: null, seed: 0, strong_clips: 16, weak_clips: 4, unlabelled_clips: 4,
  validation_clips: 6, test_clips: 6}
cache_dir: cache
seed: 1
tasks: [events, acc, scene]
quotas: {strong: 8, weak: 2, unlabelled: 2}
model:
  features:
    sample_rate: 16000
    clip_seconds: 10.0
    window: hamming
    window_size: 2048
    hop: 1024
    bands: 48
    lowest_hz: 0.0
    highest_hz: 8000.0
    power: 1
    mel_scale: htk
    db_range: [-50.0, 80.0]
  scaling: training_set
  shared:
    block: gated
    kernel: [3, 3]
    channels: [2]
    band_pooling: [2]
    time_pooling: [2]
  frame_branch:
    block: dynamic
    kernel: [3, 3]
    channels: [2, 2]
    band_pooling: [2, 2]
    time_pooling: [1, 1]
  clip_branch:
    block: dynamic
    kernel: [3, 3]
    channels: [2, 2]
    band_pooling: [2, 2]
    time_pooling: [1, 1]
  frame_head: {gru_units: 3, gru_layers: 1, hidden_units: null, attention: true}
  clip_head: {hidden_units: null, flatten: false}
  conv_dropout: 0.0
  head_dropout: 0.1
  norm_momentum: 0.1
pretrained: null
loss: {gamma: 0.625, zeta: 1.0, weak_weight: 0.1, sum_frames: false}
augment:
  shift: {deviation: 90.0}
  mixup: {probability: 0.5, beta: 0.2}
  time_mask: null
  filter:
    db: [-4.5, 6.0]
    bands: [2, 4]
    narrowest: 4
  spec_augment: null
  noise: null
optimizer: {lr: 0.01, ramp_epochs: 0.5}
teacher: {decay: 0.9, consistency: 0.5, interpolation_beta: null}
selection:
  metric: psds
  networks: [student, teacher]
post_processing: {median_frames: 7, search_up_to: 51, silence_absent: true, threshold: 0.5}
trainer: {accelerator: cpu, devices: 1, num_nodes: 1, precision: 32-true, max_epochs: 3,
  max_steps: null, max_time: null, check_val_every_n_epoch: 3, log_every_n_steps: 10,
  enable_progress_bar: false}
experiment: demo
alpha: 0.8
weighting:
  name: convex
  alpha: 0.8
  auxiliary_shares: {acc: 1.0, scene: 0.1}
grouping:
  steady: [hiss, motor]
  gliding: [chirp, siren]
  brief: [beep, rattle]
skip_sources: []
stage1: null
pseudo_labels: {file: null, quota: unlabelled}
logger: {name: csv}
run_dir: run
sweep_dir: sweep
stage1_dir: cache/stage1
