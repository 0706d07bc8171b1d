# @package _global_
defaults:
  - /label_files
  - _self_

dataset:
  name: custom
  root: ??? # a folder of audio, at any depth
  events: null # a table, a workbook or a labelling tool's own file, or a folder of them
  tags: null # a table of filename, event_labels
  scenes: null # a table of filename, scene_label
  unlabelled: null # a folder of audio
  split: null # a table of filename, split; null makes one
  recordings: null # a table of filename, recording, for files that were cut from the same audio
  channel: null # the one to use, counted from 1; null is the mean of all
  copies: sound # how copies of a recording are found; bytes finds only identical files
  unlisted: unknown # or empty: audio that no table names holds none of the classes
  tags_hold_throughout: false # whether a long file's tags hold for each of its clips
  section_seconds: null # count each stretch of this length as a recording, where there are too few to split
  test_share: 0.15
  validation_share: 0.15
  clip_seconds: ${oc.select:model.features.clip_seconds,${oc.select:clip_seconds}}
