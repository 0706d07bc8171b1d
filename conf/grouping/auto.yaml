# Classes that sound alike in the training data.
method: auto
count: null # null is 4, or half of the classes if that is fewer
measures: [duration, stationarity, pitch_variation, spectral_position]
