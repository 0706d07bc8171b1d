#!/usr/bin/env bash
# Everything that needs a CUDA machine, which may be offline. docs/development.md describes the parts.
#
#     benchmarks/gpu.sh RESULTS [DESED_ROOT [OVERRIDE...]]
#
# PARTS="smoke tests"   The parts to run. The default is all of them, the most informative first.
# BENCHMARKS="scoring"  The parts of `make bench` that this default includes.
# PACK=DIR              What `python -m benchmarks.pack` made. The default is build/gpu-pack, if it is there.
# PART_SECONDS=480      The time within which each part ends. Only the sweep on DESED has no limit.
# REHEARSE=1            Run on the CPU, with tiny sizes.
set -uo pipefail
[ $# -gt 0 ] || { sed -n '2,/^[^#]/s/^# \?//p' "$0" >&2; exit 2; }
mkdir -p "$1" || exit
results=$(realpath "$1")
log=$results/log.txt
root=
[ -z "${2:-}" ] || root=$(realpath -e "$2") || exit
overrides=("${@:3}")
pack=$(realpath -m "${PACK:-$(dirname "$0")/../build/gpu-pack}")
[ -z "${PACK:-}" ] || [ -d "$pack/wheels" ] || { echo "PACK=$PACK is not a pack, since it has no wheels/." >&2; exit 2; }
cd "$(dirname "$0")/.." || exit

last=sweep
[ -z "$root" ] || last=desed
benchmarks=${BENCHMARKS:-detection other_steps long_runs}
first="smoke tests step profile"
[ -z "${BENCHMARKS:-}" ] || first="smoke tests profile"
parts=${PARTS:-$first $benchmarks $last}

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
export TMPDIR=$scratch PYTHONUNBUFFERED=1 TQDM_DISABLE=1

# The pack goes into a scratch environment that also sees the machine's packages. PYTHONPATH would not do, because
# some tests set it for the processes that they start.
install_pack() {
  python -m venv --without-pip "$scratch/env" &&
    python -c 'import sys; print(*sys.path[1:], sep="\n")' > "$(echo "$scratch"/env/lib/*/site-packages)/machine.pth" &&
    "$scratch/env/bin/python" -m pip --isolated install --quiet --disable-pip-version-check --no-index --no-deps \
      --ignore-installed "$pack"/wheels/*.whl
}

if [ -d "$pack/wheels" ]; then
  if install_pack 2>&1 | tee -a "$log"; then
    PATH=$scratch/env/bin:$PATH
  else
    echo "$pack could not be installed, so only this machine's own packages are used." | tee -a "$log"
  fi
fi

[ "${REHEARSE:-}" != 1 ] || export CUDA_VISIBLE_DEVICES=
python - <<'PYTHON' 2>&1 | tee -a "$log" || exit
import os, platform, sys, torch

if os.environ.get("REHEARSE") == "1":
    hardware = "A rehearsal on the CPU, whose figures mean nothing"
elif torch.cuda.is_available():
    hardware = torch.cuda.get_device_name()
else:
    sys.exit("PyTorch finds no CUDA device. To rehearse on the CPU, set REHEARSE=1.")
print(f"{hardware}; {os.cpu_count()} cores, Python {platform.python_version()}, torch {torch.__version__}")
PYTHON

# `timeout` gives the part a process group of its own, and ends all of it. The output goes straight to the log, so
# that it is kept if the part is cut off, and a stray process cannot hold a pipe open.
run_part() {
  local grace=10 started=$SECONDS limit size job status
  limit=$((${PART_SECONDS:-480} - grace))
  [ "$limit" -gt 0 ] || limit=1
  [ "$1" != desed ] || limit=0
  size=$(wc -c < "$log")
  results=$results scratch=$scratch pack=$pack root=$root \
    timeout --kill-after=$((grace - 2)) "$limit" bash benchmarks/gpu_part.sh "$1" "${overrides[@]}" >> "$log" 2>&1 &
  job=$!
  trap 'interrupted=1; kill "$job"' INT TERM
  tail --bytes="+$((size + 1))" --follow --sleep-interval=0.2 --pid="$job" "$log" &
  until wait $!; do kill -0 $! 2> /dev/null || break; done # A signal ends the wait before the part has ended.
  wait "$job"
  status=$?
  trap - INT TERM
  kill -KILL -- "-$job" 2> /dev/null

  if [ -n "$interrupted" ]; then
    outcome="was interrupted"
  elif ((status == 0)); then
    outcome=passed
  elif ((limit > 0 && SECONDS - started >= limit)); then
    outcome="was cut off"
  else
    outcome="failed with status $status"
  fi
  [ "$outcome" = passed ] || failed=1
  summary+=("$1 $outcome after $((SECONDS - started)) s")
}

summary=() failed=0 interrupted=
for part in $parts; do
  printf '\n=== %s\n' "$part" | tee -a "$log"
  run_part "$part"
  echo "${summary[-1]}" | tee -a "$log"
  # A sweep that was cut off still has its finished jobs.
  [ ! -d "$scratch/sweeps/$part" ] || tar -C "$scratch/sweeps/$part" --exclude checkpoints -czf "$results/sweep.tar.gz" .
  [ -z "$interrupted" ] || break
done
printf '%s\n' "" "=== summary" "${summary[@]}" | tee -a "$log"
exit $failed
