# The control: classes dealt evenly, by the run's seed.
method: random
count: null # null is 4, or half of the classes if that is fewer
