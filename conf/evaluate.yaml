defaults:
  - common
  - _self_

run: ???
dataset: # setting any of these runs the model on audio; otherwise its saved frame scores are used
  root: null
  test: null # for dataset=desed
  events: null # these are for dataset=custom; any of the first three replaces all of the run's tables
  tags: null
  scenes: null
  split: null
  recordings: null
  unlabelled: null
  unlisted: null
  tags_hold_throughout: null
out: null # a new folder for metrics and plots
export_scores: null # a new folder for frame scores in DCASE's format, a table for each clip
