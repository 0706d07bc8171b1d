spec_augment:
  masks: 2
  frames: 64 # input frames
  bins: 8
noise:
  snr_db: [35, 40]
