# @package _global_
# Events, their boundaries, ACC and scenes on the built-in corpus.
defaults:
  - override /dataset: synthetic
  - override /model: small

tasks: [events, boundaries, acc, scene]
quotas: { strong: 8, weak: 2, unlabelled: 2 }
loss: { weak_weight: 0.1 } # with so few weak clips, their loss would drown the rest
weighting: { auxiliary_shares: { scene: 0.1 } }
augment: { time_mask: null }
optimizer: { lr: 1.0e-2, ramp_epochs: 0.5 }
teacher: { decay: 0.9, consistency: 0.5 }
post_processing: { silence_absent: false } # clip scores are barely trained at this weak_weight
trainer: { max_epochs: 9, check_val_every_n_epoch: 3 }
