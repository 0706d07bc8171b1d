# Khandelwal and Das's stage 1 recipe, for experiment=tagger and for stage1 of the two-stage experiments.
tasks: [tags]
pretrained: cnn14_16k
quotas: { strong: 12, weak: 12, unlabelled: 24 }
loss: { gamma: 0, zeta: 0, weak_weight: 1 }
optimizer: { lr: 1.0e-3, ramp_epochs: 50 }
teacher: { decay: 0.999, consistency: 2, interpolation_beta: 2 }
selection: { metric: tag_f1_macro, networks: [teacher] }
post_processing: { median_frames: 1, search_up_to: null, silence_absent: false, threshold: 0.5 }
trainer: { max_epochs: 100 }
