"""Which processes run a job, where, and how they end. Nothing here imports PyTorch at load time."""
