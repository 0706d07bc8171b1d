#!/usr/bin/env bash
# One run on all the job's tasks, which saves and requeues itself when its time is nearly up:
#
#     sbatch examples/train.sbatch experiment=fdy_mtl dataset.root=DIR run_dir=RUN
#
#SBATCH --job-name=mtl-sed
#SBATCH --nodes=1
#SBATCH --ntasks-per-node=2
#SBATCH --gpus-per-node=2
#SBATCH --cpus-per-task=4
#SBATCH --mem=32G
#SBATCH --time=04:00:00
#SBATCH --signal=USR1@120
#SBATCH --requeue
#SBATCH --open-mode=append
set -euo pipefail

srun --cpus-per-task="$SLURM_CPUS_PER_TASK" \
  mtl-sed train trainer.devices="$SLURM_NTASKS_PER_NODE" trainer.num_nodes="$SLURM_JOB_NUM_NODES" "$@"
