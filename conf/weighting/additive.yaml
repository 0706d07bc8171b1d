# events + alpha * auxiliary; alpha=0 is the single-task system.
name: additive
alpha: ${alpha}
auxiliary_shares: { acc: 1, scene: 1 }
