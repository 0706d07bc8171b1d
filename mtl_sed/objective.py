"""The loss: masked terms for each task, and their weighted sum."""

from collections.abc import Mapping
from typing import NamedTuple

import torch
from pydantic import NonNegativeFloat
from torch import Tensor, nn
from torch.nn.functional import logsigmoid

from mtl_sed.batch import Batch, Outputs, probabilities
from mtl_sed.settings import Settings
from mtl_sed.tasks import is_exclusive
from mtl_sed.weighting import TaskWeights


class LossSettings(Settings):
    gamma: NonNegativeFloat
    zeta: NonNegativeFloat
    weak_weight: NonNegativeFloat  # of the tags' term, beside 1 for the frames'
    sum_frames: bool = False  # add up a clip's frames and classes, as Tonami's Equation 9 is written

    def focal(self, logits: Tensor, targets: Tensor) -> Tensor:
        """-(1-p)^gamma y log p - p^zeta (1-y) log(1-p). With both exponents 0 it is cross-entropy."""
        # Powers are taken of logarithms: (1-p)^gamma has no finite slope at p = 1.
        log_p, log_not_p = logsigmoid(logits), logsigmoid(-logits)
        active = (self.gamma * log_not_p).exp() * targets * log_p
        inactive = (self.zeta * log_p).exp() * (1 - targets) * log_not_p
        return -active - inactive


class Consistency(NamedTuple):
    """The student's logits, and the probabilities that the teacher would have it give."""

    student: Mapping[str, Outputs]
    wanted: Mapping[str, Outputs]
    audible: Tensor
    weight: float

    def disagreement(self, task: str) -> Tensor:
        """The mean squared difference, on frames plus on clips."""
        found, wanted = probabilities(task, self.student[task]), self.wanted[task]
        on_clips = (found.clip - wanted.clip).square().mean()
        if found.frames is None or wanted.frames is None:
            return on_clips
        return _masked_mean((found.frames - wanted.frames).square().mean(-1), self.audible) + on_clips


class Objective(nn.Module):
    def __init__(self, weights: TaskWeights, loss: LossSettings) -> None:
        super().__init__()
        self.weights = weights
        self.loss = loss

    def forward(
        self, batch: Batch, logits: Mapping[str, Outputs], consistencies: Mapping[str, Consistency]
    ) -> dict[str, Tensor]:
        """Each term as `task/term`, each task's loss as `task`, and their weighted sum as `total`."""
        losses: dict[str, Tensor] = {}
        for task in self.weights.tasks:
            terms = self._supervised(batch, task, logits[task])
            loss = torch.stack(list(terms.values())).sum()
            for name, consistency in consistencies.items():
                terms[name] = consistency.disagreement(task)
                loss = loss + consistency.weight * terms[name]
            losses |= {f"{task}/{name}": term for name, term in terms.items()} | {task: loss}
        losses["total"] = self.weights(losses)
        return losses

    def _supervised(self, batch: Batch, task: str, logits: Outputs) -> dict[str, Tensor]:
        targets = batch.targets[task]
        if is_exclusive(task):
            cross_entropy = -(targets.clip * logits.clip.log_softmax(-1)).sum(-1)
            return {"clip": _masked_mean(cross_entropy, targets.clip_known)}
        on_clips = _masked_mean(self.loss.focal(logits.clip, targets.clip).mean(-1), targets.clip_known)
        if logits.frames is None:
            return {"clip": on_clips}
        focal = self.loss.focal(logits.frames, targets.frames)
        if self.loss.sum_frames:
            on_frames = _masked_mean((focal.sum(-1) * batch.audible).sum(1), targets.frames_known)
        else:
            on_frames = _masked_mean(focal.mean(-1), batch.audible & targets.frames_known[:, None])
        return {"frames": on_frames, "clip": self.loss.weak_weight * on_clips}


def _masked_mean(values: Tensor, mask: Tensor) -> Tensor:
    return (values * mask).sum() / mask.sum().clamp(min=1)
