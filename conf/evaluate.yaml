defaults:
  - common
  - label_files
  - _self_

run: ???
dataset: # setting any of these runs the model on audio; otherwise its saved frame scores are used
  name: null # the same as dataset=NAME; null keeps the run's dataset
  root: null
  test: null # for dataset=desed
  events: null # this key and those below are for dataset=custom; events, tags or scenes replaces all the run's tables
  tags: null
  scenes: null
  split: null
  recordings: null
  unlabelled: null
  unlisted: null
  tags_hold_throughout: null
  channel: null # counted from 1, or mean; also for dataset=tut
post_processing:
  method: null # median, boxes, csebbs or best, tuned on the saved validation scores; null keeps the model's method
device: auto # cpu, cuda or cuda:N, where the model runs on audio; auto is a GPU, if one works
trust: [] # modules whose classes the run may use, as in [mine]; the same as --trust mine
out: null # a new folder for metrics and plots, and for the model if a method is set
export_scores: null # a new folder for frame scores in DCASE's format, a table for each clip
