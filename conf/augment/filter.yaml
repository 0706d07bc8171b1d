# Random gains for ranges of frequency, as if the sounds were recorded through other microphones.
filter:
  db: [-6, 6]
  bands: [2, 5]
  narrowest: 4
