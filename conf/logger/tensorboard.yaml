# Curves and test scores go to tensorboard/ in the run folder too.
name: tensorboard
