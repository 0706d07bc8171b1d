mixup:
  probability: 0.5
  beta: 0.2
