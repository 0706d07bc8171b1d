# A class of your own lists the files. Add its other arguments with a +, as in +dataset.fold=2.
name: reader
_target_: ???
root: null # given to the class as a Path, if it is set
