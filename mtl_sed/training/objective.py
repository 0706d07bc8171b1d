"""The loss: masked terms for each task, and their weighted sum."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import torch
from pydantic import NonNegativeFloat
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits, logsigmoid

from mtl_sed.core.batch import Batch, Outputs, Targets
from mtl_sed.core.parts import OptionalPart, Parts, Role, described
from mtl_sed.core.settings import Settings
from mtl_sed.training.weighting import TaskWeights

CRITERION = Role("A criterion is a torch module whose forward(logits, targets) gives a loss for each value", nn.Module)
TERM = Role(
    "A loss term is a torch module whose forward(logits, batch) gives one number, as a tensor with a gradient",
    nn.Module,
)


class LossSettings(Settings):
    gamma: NonNegativeFloat
    zeta: NonNegativeFloat
    weak_weight: NonNegativeFloat  # the weight of the clip-level term, relative to the frame-level one
    sum_frames: bool = False  # add up a clip's frames and classes, as Tonami's Equation 9 is written
    criterion: OptionalPart  # in place of the focal loss
    terms: Parts  # added to the tasks' weighted sum

    def focal(self, logits: Tensor, targets: Tensor) -> Tensor:
        """Return the focal loss, -(1-p)^gamma y log p - p^zeta (1-y) log(1-p). Zero exponents give cross-entropy."""
        if not (self.gamma or self.zeta):
            return binary_cross_entropy_with_logits(logits, targets.to(logits.dtype), reduction="none")
        # Powers are taken of logarithms: (1-p)^gamma has no finite slope at p = 1.
        log_p, log_not_p = logsigmoid(logits), logsigmoid(-logits)
        active = (self.gamma * log_not_p).exp() * targets * log_p
        inactive = (self.zeta * log_p).exp() * (1 - targets) * log_not_p
        return -active - inactive


class Consistency(NamedTuple):
    """The student's probabilities (`found`), and the teacher's (`wanted`), which the student should match."""

    found: Mapping[str, Outputs]
    wanted: Mapping[str, Outputs]
    audible: Tensor
    weight: float | Tensor

    def disagreement(self, task: str) -> Tensor:
        """Return the mean squared difference on frames plus that on clips."""
        found, wanted = self.found[task], self.wanted[task]
        on_clips = (found.clip - wanted.clip).square().mean()
        if found.frames is None or wanted.frames is None:
            return on_clips
        return _mean_where((found.frames - wanted.frames).square(), self.audible[..., None]) + on_clips


class Objective(nn.Module):
    def __init__(self, weights: TaskWeights, loss: LossSettings) -> None:
        super().__init__()
        self.weights = weights
        self.loss = loss
        self.criterion: Any = loss.criterion.build(CRITERION) if loss.criterion else None
        self.terms = nn.ModuleList(part.build(TERM) for part in loss.terms.values())

    def forward(
        self, batch: Batch, logits: Mapping[str, Outputs], consistencies: Mapping[str, Consistency]
    ) -> dict[str, Tensor]:
        """Return the losses by name: `task/term`, each task's sum as `task`, each user's term, and `total`."""
        losses: dict[str, Tensor] = {}
        for task in self.weights.tasks:
            terms = self._supervised(logits[task], batch.targets[task], batch.audible)
            loss = torch.stack(list(terms.values())).sum()
            for name, consistency in consistencies.items():
                terms[name] = consistency.disagreement(task)
                loss = loss + consistency.weight * terms[name]
            losses |= {f"{task}/{name}": term for name, term in terms.items()} | {task: loss}
        total = self.weights(losses)
        for (name, part), term in zip(self.loss.terms.items(), self.terms, strict=True):
            losses[name] = TERM.require_loss(part.target, term(logits, batch))
            total = total + losses[name]
        return losses | {"total": total}

    def _supervised(self, logits: Outputs, targets: Targets, audible: Tensor) -> dict[str, Tensor]:
        on_clips = _mean_where(*self._losses(logits.clip, targets.clip, targets.clip_known, targets.is_exclusive))
        if logits.frames is None:
            return {"clip": on_clips}
        known = targets.frames_known & audible[..., None]
        losses, known = self._losses(logits.frames, targets.frames, known, targets.is_exclusive)
        if self.loss.sum_frames:
            on_frames = (losses * known).sum() / known.any((1, 2)).sum().clamp(min=1)
        else:
            on_frames = _mean_where(losses, known)
        return {"frames": on_frames, "clip": self.loss.weak_weight * on_clips}

    def _losses(self, logits: Tensor, targets: Tensor, known: Tensor, is_exclusive: bool) -> tuple[Tensor, Tensor]:
        """Return each value's loss, and a mask of those that count. Exclusive classes share one cross-entropy."""
        if is_exclusive:
            return -(targets * logits.log_softmax(-1)).sum(-1, keepdim=True), known.all(-1, keepdim=True)
        if not self.loss.criterion:
            return self.loss.focal(logits, targets), known
        losses = self.criterion(logits, targets)
        if getattr(losses, "shape", None) != logits.shape:
            problem = f"gave {described(losses)} for logits of {tuple(logits.shape)}; it must not take their mean"
            raise CRITERION.broken(self.loss.criterion.target, problem)
        return losses, known


def _mean_where(values: Tensor, known: Tensor) -> Tensor:
    """Average the values where `known` is true. Its last axis has the classes, or length 1 to cover them all."""
    count = known.to(values.dtype).mean(-1).sum()
    return (values * known).mean(-1).sum() / count.clamp(min=1 / values.shape[-1])
