# The same sounds at other speeds and pitches, in other company and through other microphones.
stretch:
  factor: 1.3
remix:
  probability: 0.3
band_shift:
  bins: 5
filter:
  db: [-6, 6]
  bands: [2, 5]
  narrowest: 4
