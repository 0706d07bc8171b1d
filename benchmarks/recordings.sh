#!/usr/bin/env bash
# The papers' systems on real recordings, each with and without its auxiliary task, as a sweep that ends in a report.
#
#     benchmarks/recordings.sh lungs|cattle FOLDER SWEEP [OVERRIDE...]
#
# FOLDER holds audio/, events.tsv and split.tsv, with recordings.tsv for the lungs and scenes.tsv for the cattle.
# The networks, features, losses and augmentations are the papers'. The schedules are short enough for a CPU.
set -euo pipefail
name=$1 folder=$(realpath "$2") sweep=$(realpath -m "$3")
shift 3
cd "$(dirname "$0")/.."

case $name in
  lungs)
    system=(experiment=fdy_mtl alpha=1,0.8 --config-dir benchmarks/conf grouping=lungs
      "dataset.recordings='$folder/recordings.tsv'" quotas.strong=8 trainer.max_steps=600
      optimizer.lr=2e-3 optimizer.ramp_epochs=0.3 teacher.decay=0.95 teacher.consistency=0.5
      model.conv_dropout=0 model.norm_momentum=0.1 trainer.check_val_every_n_epoch=null trainer.val_check_interval=200) ;;
  cattle)
    system=(experiment=tut_mtl alpha=0,0.01 "dataset.scenes='$folder/scenes.tsv'"
      quotas.strong=8 optimizer.lr=2e-3 trainer.max_epochs=40) ;;
  *) echo "give lungs or cattle, not $name" >&2; exit 2 ;;
esac
python train.py -m "${system[@]}" seed=1,2,3 dataset=custom "dataset.root='$folder/audio'" \
  "dataset.events='$folder/events.tsv'" "dataset.split='$folder/split.tsv'" \
  trainer.precision=32-true "sweep_dir='$sweep'" "$@"
