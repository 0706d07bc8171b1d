# @package _global_
defaults:
  - /label_files
  - _self_

dataset:
  name: custom
  root: ??? # a folder of audio, at any depth
  events: null # a table, a workbook or a labelling tool's own file, or a folder of them
  tags: null # a table with the columns filename, event_labels
  scenes: null # a table with the columns filename, scene_label
  unlabelled: null # a folder of audio
  split: null # a table with the columns filename, split; null makes a split automatically
  recordings: null # a table with the columns filename, recording, for files that were cut from the same audio
  channel: null # the channel to use, counted from 1; null is the mean of all
  copies: sound # sound finds copies of a recording in any format; bytes finds only identical files
  unlisted: unknown # audio that no table names is not used; with empty, it counts as holding none of the classes
  tags_hold_throughout: false # whether a long file's tags hold for each of its clips
  section_seconds: null # count each stretch of this length as a recording, if there are too few recordings to split
  test_share: 0.15
  validation_share: 0.15
  clip_seconds: ${oc.select:model.features.clip_seconds,${oc.select:clip_seconds}}
