# @package _global_
# How a user's own labels are read. For evaluate, null keeps the run's setting.
dataset:
  # Which column is which, if that is unclear: by name, as in {label:Call}, or in order, as in [onset,duration,label].
  columns: null
  encoding: null # for text that is not Unicode, such as cp1251; null is Windows-1252
  milliseconds: null # true: a table's times are in milliseconds where its header gives no unit
  sheets: null # the sheets to read, if a workbook has several with such a table
  tiers: null # the tiers, layers or annotators to read, if a file has several
  rename: null # as in {Hund:dog,Bark:dog,SIL:null}, where null drops a label; or a table of labels and their classes
  ignore: null # labels whose stretches are unknown, as in [Unknown,Noise]
  labelled: null # a table (filename, onset, offset) of the labelled stretches; the rest of those files is unknown
  sets: null # true: each file or subfolder of the label folder covers only the classes it names; others are unknown
  harden: null # true: soft labels over 0.5 become events, and all other uncertain labels count as absent
  skip_missing: null # true: skip the files that a table names but dataset.root lacks
