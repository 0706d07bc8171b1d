defaults:
  - common
  - _self_
  - dataset: desed

clip_seconds: 10
plot: runs/check_${dataset.name}/durations.png # null draws none
as_json: false # the same as --json
