#!/usr/bin/env bash
# Everything that needs a CUDA machine: the GPU tests, the training benchmark, then three seeds with and without ACC.
#
#     benchmarks/gpu.sh RESULTS [DESED_ROOT [OVERRIDE...]]
#
# It uses the `python` on PATH, which need not have psds_eval or sed_eval. Each run is packed into RESULTS without
# its checkpoint; unpack it where they are installed, and `evaluate.py run=RUN` gives the remaining scores.
set -euo pipefail
results=$(realpath -m "$1")
root=${2:+$(realpath "$2")}
cd "$(dirname "$0")/.."
mkdir -p "$results"

python -c 'import sys, torch; sys.exit(0 if torch.cuda.is_available() else "PyTorch finds no CUDA device")'
python -m pytest -k cuda 2>&1 | tee "$results/log.txt"
python -m benchmarks.run --only training 2>&1 | tee -a "$results/log.txt"
[ -n "$root" ] || exit 0

runs=$(mktemp -d)
for seed in 1 2 3; do
  for alpha in 1 0.8; do
    name=alpha${alpha}_seed$seed
    python train.py experiment=fdy_mtl "dataset.root='$root'" alpha=$alpha seed=$seed "run_dir='$runs/$name'" \
      trainer.enable_progress_bar=false "${@:3}" 2>&1 | tee -a "$results/log.txt"
    tar -C "$runs" --exclude checkpoints -czf "$results/$name.tar.gz" "$name"
  done
done
