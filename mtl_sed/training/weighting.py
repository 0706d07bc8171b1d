"""How the tasks' losses are weighed against each other."""

from collections.abc import Mapping, Sequence
from typing import Literal, Self

import torch
from pydantic import Field, PositiveFloat, model_validator
from torch import Tensor, nn

from mtl_sed.core.parts import Part, Role
from mtl_sed.core.settings import OpenSettings

LOWEST_LOSS = 1e-3
WEIGHTING = Role(
    "A weighting is a torch module that is made with `weights`, a number for each task. Its forward(losses) takes a "
    "loss for each task, and gives the total as a tensor with a gradient",
    nn.Module,
)


class Weighting(OpenSettings):
    name: Literal["convex", "additive", "learned"]
    alpha: float | None  # None where the weights are learned
    auxiliary_shares: dict[str, PositiveFloat] = Field(default_factory=dict)
    lr: PositiveFloat | None = None  # of learned weights

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.name == "learned":
            if self.alpha is not None or self.lr is None:
                raise ValueError("learned weights have an lr, and no alpha")
        elif self.alpha is None:
            raise ValueError(f"{self.name} needs an alpha")
        elif self.name == "convex" and not 0 < self.alpha <= 1:
            raise ValueError(f"alpha={self.alpha:g} must lie in (0, 1]: it weighs events, and 1 - alpha the rest")
        elif self.alpha < 0:
            raise ValueError(f"alpha={self.alpha:g} must not be negative")
        return self

    @property
    def is_single_task(self) -> bool:
        return self.alpha == (1 if self.name == "convex" else 0)

    def task_weights(self, tasks: Sequence[str]) -> dict[str, float]:
        """Return each task's initial weight. The first is the main task. Tasks of weight 0 are left out."""
        main, *auxiliary = tasks
        if not auxiliary or self.is_single_task:
            return {main: 1.0}
        if self.alpha is None:
            return dict.fromkeys(tasks, 1 / len(tasks))
        own, rest = (self.alpha, 1 - self.alpha) if self.name == "convex" else (1.0, self.alpha)
        shares = {task: self.auxiliary_shares.get(task, 1.0) for task in auxiliary}
        return {main: own} | {task: rest * share / sum(shares.values()) for task, share in shares.items()}

    def build(self, tasks: Sequence[str], network: nn.Module | None = None) -> "TaskWeights":
        weights = self.task_weights(tasks)
        if self.part and len(weights) > 1:
            return OwnWeights(weights, self.part, network)
        return LearnedWeights(weights, self.lr) if self.name == "learned" and self.lr else TaskWeights(weights)


class TaskWeights(nn.Module):
    def __init__(self, weights: Mapping[str, float]) -> None:
        super().__init__()
        self.tasks = tuple(weights)
        self.fixed = tuple(weights.values())

    def current(self) -> Mapping[str, float | Tensor]:
        return dict(zip(self.tasks, self.fixed, strict=True))

    def forward(self, losses: Mapping[str, Tensor]) -> Tensor:
        return torch.stack([weight * losses[task] for task, weight in self.current().items()]).sum()


class LearnedWeights(TaskWeights):
    """Each task's uncertainty (Kendall et al., 2018): a log variance s that minimises exp(-s) * loss + s.

    The network is trained with the weights exp(-s) scaled to add up to 1, so the main task's is like a convex alpha.
    """

    def __init__(self, weights: Mapping[str, float], lr: float) -> None:
        super().__init__(weights)
        self.lr = lr
        self.log_variances = nn.Parameter(torch.zeros(len(weights)))

    def current(self) -> Mapping[str, float | Tensor]:
        return dict(zip(self.tasks, (-self.log_variances.detach()).softmax(0), strict=True))

    def forward(self, losses: Mapping[str, Tensor]) -> Tensor:
        observed = torch.stack([losses[task].detach() for task in self.tasks])
        # The floor keeps a task that is solved, or has no labels in the batch, from taking all of the weight.
        fit = ((-self.log_variances).exp() * observed.clamp(min=LOWEST_LOSS) + self.log_variances).sum()
        return super().forward(losses) + (fit - fit.detach())


class OwnWeights(TaskWeights):
    """Wraps a user's weighting class. Its weights are logged if it has a method `current` that returns them."""

    def __init__(self, weights: Mapping[str, float], part: Part, network: nn.Module | None) -> None:
        super().__init__(weights)
        self.target = part.target
        self.own = part.build(WEIGHTING, {"weights": dict(weights)}, offered={"network": network})

    def current(self) -> Mapping[str, float | Tensor]:
        return self.own.current() if hasattr(self.own, "current") else {}

    def forward(self, losses: Mapping[str, Tensor]) -> Tensor:
        return WEIGHTING.require_loss(self.target, self.own({task: losses[task] for task in self.tasks}))
