# Jobs side by side on this machine. Each takes trainer.devices GPUs, which it shares if jobs_per_gpu is over 1.
defaults:
  - joblib

n_jobs: ${jobs_that_fit:${trainer.devices},${jobs_per_gpu}}
batch_size: 1 # joblib would hand skipped jobs, and the long ones after them, to one worker
