"""Another model's frame scores as targets (Hinton et al., 2015)."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import torch
from torch import Tensor

from mtl_sed.core.batch import Targets
from mtl_sed.data.cache import CachedRows
from mtl_sed.datasets.corpus import Source


@dataclass(frozen=True)
class SoftTargets:
    """Blends another model's scores into the targets, so that they follow every crop and augmentation.

    The loss is linear in its targets, so a blend of labels and scores is the same as a weighted sum of two losses.
    """

    scores_for: Callable[[Source], CachedRows]  # gives a row of (frames, columns) for each clip
    columns: Mapping[str, slice]  # each task's columns in those rows
    share: float  # the scores' weight in a target, where there is a label too

    def blended(self, targets: Mapping[str, Targets], scores: Tensor) -> dict[str, Targets]:
        """Return the targets blended with the `scores`, which are (clips, frames, columns)."""
        taught = (task for task in self.columns if task in targets)
        return {**targets, **{task: self._blend(targets[task], scores[..., self.columns[task]]) for task in taught}}

    def _blend(self, labels: Targets, scores: Tensor) -> Targets:
        """Blend one task's labels with its scores. A class that a clip's tags rule out stays absent."""
        scores = scores.float().minimum(labels.clip.where(labels.clip_known, 1)[:, None])
        frames = labels.frames.lerp(scores, self.share).where(labels.frames_known, scores)
        return labels._replace(frames=frames, frames_known=torch.ones_like(labels.frames_known))
