# @package _global_
# How a user's own labels are read. For evaluate, null keeps the run's setting.
dataset:
  columns: null # which is which, where a table leaves it open: {label:Call}, or all in order, as in [onset,duration,label]
  encoding: null # of text that is not Unicode, as in cp1251; null is Windows-1252
  milliseconds: null # true: a table's times are in milliseconds where its header gives no unit
  sheets: null # those to read, where a workbook has several that fit
  tiers: null # those to read, where a file has several tiers, layers or annotators
  rename: null # as in {Hund:dog,Bark:dog,SIL:null}, or a table of each label and its class
  ignore: null # labels whose stretches are unknown, as in [Unknown,Noise]
  labelled: null # a table of filename, onset, offset; the rest of each file that it names is unknown
  sets: null # true: each file or folder directly in the folder of labels says nothing of the classes that it lacks
  harden: null # true: soft labels over 0.5 are events, and all else that the files leave uncertain is absent
  skip_missing: null # true: go on without the files that a table names and the root lacks
