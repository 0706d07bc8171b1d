#!/usr/bin/env bash
# Everything that needs a CUDA machine: the GPU tests, a profile, the benchmarks, then three seeds with and without ACC.
# BENCHMARKS names the parts of `make bench` to run. benchmarks/evidence.sh has the other comparisons.
#
#     benchmarks/gpu.sh RESULTS [DESED_ROOT [OVERRIDE...]]
#
# It uses the `python` on PATH, which need not have psds_eval or sed_eval. The sweep is packed into RESULTS without
# its checkpoints; unpack it where they are installed, and `evaluate.py run=RUN` gives the remaining scores.
set -euo pipefail
results=$(realpath -m "$1")
root=${2:+$(realpath "$2")}
cd "$(dirname "$0")/.."
mkdir -p "$results"

python -c 'import sys, torch; sys.exit(0 if torch.cuda.is_available() else "PyTorch finds no CUDA device")'
python -m pytest -k cuda 2>&1 | tee "$results/log.txt"
python -m benchmarks.profile_step experiment=fdy_mtl dataset=synthetic "run_dir='$(mktemp -d)'" > "$results/profile.txt"
python -m benchmarks.run --only ${BENCHMARKS:-training detection corpora additions} 2>&1 | tee -a "$results/log.txt"
[ -n "$root" ] || exit 0

sweep=$(mktemp -d)
trap 'tar -C "$sweep" --exclude checkpoints -czf "$results/sweep.tar.gz" .' EXIT
python train.py -m experiment=fdy_mtl "dataset.root='$root'" seed=1,2,3 alpha=1,0.8 "sweep_dir='$sweep'" \
  trainer.enable_progress_bar=false "${@:3}" 2>&1 | tee -a "$results/log.txt"
