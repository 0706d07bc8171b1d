"""The optimisers."""

import math
from collections.abc import Callable
from typing import Any, Literal, Self

import torch
from pydantic import NonNegativeFloat, PositiveFloat, model_validator
from torch import Tensor

from mtl_sed.core.parts import Role
from mtl_sed.core.settings import OpenSettings, Probability, Settings
from mtl_sed.nn.network import Network

MOMENTUM = 0.95
ADAM_BETAS = (0.9, 0.99)  # for the parameters that Muon leaves to AdamW
QUINTIC = (3.4445, -4.7750, 2.0315)  # Jordan et al.'s coefficients; five rounds bring singular values close to 1
ROUNDS = 5
UPDATE_RMS = 0.2  # the RMS of Adam's updates (Liu et al., 2025), so that one learning rate serves both
NARROWEST_MATRIX = 16
OPTIMIZER = Role(
    "An optimiser is a subclass of torch.optim.Optimizer that takes `params` and `lr`", torch.optim.Optimizer
)


class FittedSchedule(Settings):
    """The learning rate rises linearly over the first `rise` of a run, and falls to 0 over the last `fall`."""

    rise: Probability
    fall: Probability

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.rise + self.fall > 1:
            raise ValueError("rise and fall are shares of the run, and add up to more than 1")
        return self

    def __call__(self, progress: float) -> float:
        rising = progress / self.rise if self.rise else 1.0
        falling = (1 - progress) / self.fall if self.fall else 1.0
        return max(0.0, min(rising, falling, 1.0))


class OptimizerSettings(OpenSettings):
    name: Literal["adam", "muon"] = "adam"
    lr: PositiveFloat
    weight_decay: NonNegativeFloat = 0  # decoupled, as in AdamW
    ramp_epochs: NonNegativeFloat  # of the learning rate and the consistency weight
    fitted: FittedSchedule | None = None

    def build(self, network: Network, fused: bool = True) -> torch.optim.Optimizer:
        """Build the optimiser, leaving out an encoder's fine-tuned layers, which have their own learning rate."""
        pretrained = set(network.pretrained_parameters)
        named = {name: tensor for name, tensor in network.named_parameters() if tensor not in pretrained}
        if self.part:
            decay = {"weight_decay": self.weight_decay}
            given = {"params": list(named.values()), "lr": self.lr} | (decay if self.weight_decay else {})
            return self.part.build(OPTIMIZER, given, offered={"network": network, **decay})
        if self.name == "adam":
            return torch.optim.AdamW(named.values(), self.lr, weight_decay=self.weight_decay, fused=fused)
        hidden: list[Tensor] = []
        others: list[Tensor] = []
        vectors: list[Tensor] = []
        for name, tensor in named.items():
            is_classifier = ".head." in name and ".gru." not in name
            if tensor.ndim < 2:
                vectors.append(tensor)
            else:
                is_narrow = min(_as_matrix(tensor).shape) < NARROWEST_MATRIX
                (others if is_classifier or is_narrow else hidden).append(tensor)
        groups: list[dict] = [{"params": hidden}, {"params": others}, {"params": vectors, "weight_decay": 0}]
        return Muon(groups, self.lr, ADAM_BETAS, weight_decay=self.weight_decay, fused=fused)


class Muon(torch.optim.AdamW):
    """Orthogonalised momentum (Jordan et al., 2024) for the first group of parameters, and AdamW for the others.

    PyTorch's Muon takes no convolutions, and works in bfloat16, which is slow on a CPU without it.
    """

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        loss = closure() if closure else None
        group = self.param_groups[0]
        with torch.no_grad():
            for weight in (weight for weight in group["params"] if weight.grad is not None):
                if not (state := self.state[weight]):
                    state |= {"step": torch.zeros(()), "momentum": torch.zeros_like(weight)}  # AdamW loads a step
                momentum = state["momentum"].lerp_(weight.grad, 1 - MOMENTUM)
                update = orthogonalised(_as_matrix(weight.grad.lerp(momentum, MOMENTUM)))
                size = group["lr"] * UPDATE_RMS * math.sqrt(max(update.shape))
                weight.mul_(1 - group["lr"] * group["weight_decay"]).sub_(update.reshape(weight.shape), alpha=size)
                weight.grad = None  # so that AdamW skips it
        super().step()
        return loss


def orthogonalised(matrix: Tensor) -> Tensor:
    """Return a matrix with the same singular vectors and singular values near 1, by Newton-Schulz iteration."""
    if len(matrix) > matrix.shape[1]:
        return orthogonalised(matrix.T).T
    linear, cubic, quintic = QUINTIC
    matrix = matrix / (matrix.norm() + 1e-7)
    for _ in range(ROUNDS):
        gram = matrix @ matrix.T
        matrix = matrix.addmm(gram.addmm(gram, gram, beta=cubic, alpha=quintic), matrix, beta=linear)
    return matrix


def _as_matrix(weight: Tensor) -> Tensor:
    """Flatten a weight so that one axis is its outputs: the last for a dynamic convolution, else the first."""
    return weight.flatten(0, -2) if weight.ndim == 5 else weight.flatten(1)
