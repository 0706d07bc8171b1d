# alpha * events + (1 - alpha) * auxiliary; alpha=1 is the single-task system.
name: convex
alpha: ${alpha}
auxiliary_shares: { acc: 1, scene: 1 }
