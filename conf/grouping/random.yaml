# The control: classes are split at random into groups of even size, by the run's seed.
method: random
count: null # the number of groups; null is 4, or half the number of classes if that is fewer
