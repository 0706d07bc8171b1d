"""The loss: masked terms for each task, and a weighting between tasks."""

from collections.abc import Mapping, Sequence
from typing import Literal, Self

import torch
from pydantic import NonNegativeFloat, PositiveFloat, model_validator
from torch import Tensor
from torch.nn.functional import logsigmoid

from mtl_sed.batch import Batch, Logits
from mtl_sed.settings import Settings
from mtl_sed.tasks import TaskName


class Weighting(Settings):
    name: Literal["convex", "additive"]
    alpha: float
    auxiliary_shares: dict[TaskName, PositiveFloat]

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.name == "convex" and not 0 < self.alpha <= 1:
            raise ValueError(f"alpha={self.alpha:g} must lie in (0, 1]: it weighs events, and 1 - alpha the rest")
        if self.alpha < 0:
            raise ValueError(f"alpha={self.alpha:g} must not be negative")
        return self

    @property
    def auxiliary_weight(self) -> float:
        return 1 - self.alpha if self.name == "convex" else self.alpha

    def task_weights(self, tasks: Sequence[TaskName]) -> dict[TaskName, float]:
        """The first task is the main one. Tasks of weight 0 are left out, and get no branch."""
        main, *auxiliary = tasks
        if not auxiliary or self.auxiliary_weight == 0:
            return {main: 1.0}
        shares = {task: self.auxiliary_shares.get(task, 1.0) for task in auxiliary}
        weights = {task: self.auxiliary_weight * share / sum(shares.values()) for task, share in shares.items()}
        return {main: self.alpha if self.name == "convex" else 1.0, **weights}


class LossSettings(Settings):
    gamma: NonNegativeFloat
    zeta: NonNegativeFloat
    weak_weight: NonNegativeFloat  # of the tags' term, beside 1 for the frames'

    def focal(self, logits: Tensor, targets: Tensor) -> Tensor:
        """-(1-p)^gamma y log p - p^zeta (1-y) log(1-p). With both exponents 0 it is cross-entropy."""
        # Powers are taken of logarithms: (1-p)^gamma has no finite slope at p = 1.
        log_p, log_not_p = logsigmoid(logits), logsigmoid(-logits)
        active = (self.gamma * log_not_p).exp() * targets * log_p
        inactive = (self.zeta * log_p).exp() * (1 - targets) * log_not_p
        return -active - inactive


class Objective:
    def __init__(self, weights: Mapping[TaskName, float], loss: LossSettings) -> None:
        self.weights = dict(weights)
        self.loss = loss

    def __call__(
        self, batch: Batch, student: Mapping[str, Logits], teacher: Mapping[str, Logits] | None, consistency: float
    ) -> dict[str, Tensor]:
        """Each term as `task/term`, each task's loss as `task`, and their weighted sum as `total`."""
        losses = {}
        for task in self.weights:
            terms = self._supervised(batch, task, student[task])
            loss = torch.stack(list(terms.values())).sum()
            if teacher is not None:
                terms["consistency"] = _disagreement(student[task], teacher[task], batch.audible)
                loss = loss + consistency * terms["consistency"]
            losses |= {f"{task}/{name}": term for name, term in terms.items()} | {task: loss}
        losses["total"] = torch.stack([weight * losses[task] for task, weight in self.weights.items()]).sum()
        return losses

    def _supervised(self, batch: Batch, task: str, logits: Logits) -> dict[str, Tensor]:
        targets = batch.targets[task]
        if logits.frames is None:
            cross_entropy = -(targets.clip * logits.clip.log_softmax(-1)).sum(-1)
            return {"clip": _masked_mean(cross_entropy, targets.clip_known)}
        on_frames = self.loss.focal(logits.frames, targets.frames).mean(-1)
        on_clips = self.loss.focal(logits.clip, targets.clip).mean(-1)
        return {
            "frames": _masked_mean(on_frames, batch.audible & targets.frames_known[:, None]),
            "clip": self.loss.weak_weight * _masked_mean(on_clips, targets.clip_known),
        }


def _disagreement(student: Logits, teacher: Logits, audible: Tensor) -> Tensor:
    """The mean squared difference between two networks' probabilities, on frames plus on clips."""
    if student.frames is None or teacher.frames is None:
        return (student.clip.softmax(-1) - teacher.clip.softmax(-1)).square().mean()
    on_frames = (student.frames.sigmoid() - teacher.frames.sigmoid()).square().mean(-1)
    return _masked_mean(on_frames, audible) + (student.clip.sigmoid() - teacher.clip.sigmoid()).square().mean()


def _masked_mean(values: Tensor, mask: Tensor) -> Tensor:
    return (values * mask).sum() / mask.sum().clamp(min=1)
