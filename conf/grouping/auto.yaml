# Groups the classes that sound alike in the training data.
method: auto
count: null # the number of groups; null is 4, or half the number of classes if that is fewer
measures: [duration, stationarity, pitch_variation, spectral_position]
