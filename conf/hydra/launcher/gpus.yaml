# Jobs side by side on this machine. Each takes trainer.devices free GPUs.
defaults:
  - joblib

n_jobs: ${jobs_that_fit:${trainer.devices}}
batch_size: 1 # joblib would hand skipped jobs, and the long ones after them, to one worker
