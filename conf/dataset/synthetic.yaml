name: synthetic
root: null # unused, but Hydra checks a sweep over experiments against the default one
seed: 0
strong_clips: 160
weak_clips: 40
unlabelled_clips: 40
validation_clips: 48
test_clips: 72
