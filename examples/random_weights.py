"""A task weighting: new random weights at every step, which average to those that `alpha` gives.

python train.py +weighting._target_=examples.random_weights.RandomWeights
"""

import torch
from torch import Tensor, nn


class RandomWeights(nn.Module):
    def __init__(self, weights: dict[str, float], concentration: float = 10.0) -> None:
        super().__init__()
        self.tasks = list(weights)
        self.counts = nn.Buffer(concentration * torch.tensor(list(weights.values())))

    def forward(self, losses: dict[str, Tensor]) -> Tensor:
        weights = torch.distributions.Dirichlet(self.counts).sample()
        return weights @ torch.stack([losses[task] for task in self.tasks])
