# Runs a sweep's jobs in parallel on this machine. Each takes trainer.devices GPUs, and shares them with other jobs if
# jobs_per_gpu is over 1.
defaults:
  - joblib

n_jobs: ${jobs_that_fit:${trainer.devices},${jobs_per_gpu}}
batch_size: 1 # otherwise, after a few quickly skipped jobs, joblib would give many long ones to one worker
