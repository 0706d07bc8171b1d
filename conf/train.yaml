# The values here are Khandelwal and Das's stage 2 recipe. Each experiment is an overlay on them.
defaults:
  - common
  - _self_
  - encoding
  - dataset: desed
  - model: fdy_crnn
  - optional grouping: ${dataset}
  - weighting: convex
  - augment: stage2
  - trainer: default
  - callbacks: null
  - logger: csv
  - stage1: null
  - experiment: demo
  - plan: null

experiment: ${hydra:runtime.choices.experiment}
seed: 1
alpha: 0.8
tasks: [events, acc] # the first is the main task
pretrained: null # another run's folder; with model=cnn14, also cnn14_16k, cnn14_32k or a file of weights
distil_from: null # a run or an ensemble, whose frame scores this run learns
distil_share: 0.5 # the weight of those scores in a target, where there is a label too
trust: [] # modules whose classes a pretrained or distil_from model may use; the same as --trust mine
skip_sources: [] # any of synthetic, strong_real, weak, unlabelled

pseudo_labels:
  file: null # a weak table for the unlabelled clips, in place of stage 1
  quota: unlabelled # the quota that pseudo-labelled clips fill; weak pools them with the weak clips

quotas: # clips of each label kind in every batch
  strong: 12
  weak: 12
  unlabelled: 24
balance_classes: false # sample the clips of rare classes more often

loss:
  gamma: 0.625 # asymmetric focal loss; with gamma and zeta both 0 it is cross-entropy
  zeta: 1
  weak_weight: 1
  sum_frames: false

optimizer:
  name: adam # or muon
  lr: 1.0e-3
  weight_decay: 0
  ramp_epochs: 50
  fitted: null # {rise: SHARE, fall: SHARE} raises and lowers the learning rate over these shares of the run

teacher: # null trains without one
  decay: 0.999
  consistency: 2
  interpolation_beta: null

selection: # how the best checkpoint is chosen on the validation set
  metric: psds # psds1_exact + psds2_exact; or event_f1, frame_f1, tag_f1_macro, scene_f1
  networks: [student, teacher]

post_processing:
  method: median # boxes, csebbs; or best, for whichever of median and boxes does better on validation
  median_frames: 7
  search_up_to: 51 # the longest median filter to try, in frames; null keeps median_frames for every class
  silence_absent: true # cap each frame's score at its clip's score; has no effect unless there are enough tags
  threshold: 0.5

run_dir: null # runs/EXPERIMENT_alphaA_seedS_HASH, with a hash of the settings
sweep_dir: sweeps/${oc.env:MTL_SED_SWEEP_NAME,sweep} # named after the swept keys and a hash of the command
stage1_dir: ${cache_dir}/stage1
jobs_per_gpu: 1 # with hydra/launcher=gpus

hydra:
  help:
    footer: "--device auto|cpu|cuda|cuda:N sets trainer.accelerator, and for cuda:N trainer.devices too."
  callbacks:
    sweep_start:
      _target_: mtl_sed.commands.hydra.apps.SweepStart
    search_start:
      _target_: mtl_sed.commands.hydra.search.SearchStart
  sweep:
    dir: ${sweep_dir}
    subdir: "" # each job is named by its settings
