# The same sounds through other microphones.
filter:
  db: [-6, 6]
  bands: [2, 5]
  narrowest: 4
