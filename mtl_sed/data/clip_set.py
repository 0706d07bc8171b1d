"""Cached clips and their labels, served a batch at a time."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

from mtl_sed.batch import Batch, Targets
from mtl_sed.data.cache import cached_mels
from mtl_sed.data.corpus import Source
from mtl_sed.features import FeatureSettings, frames_covering
from mtl_sed.labels import LABEL_KINDS
from mtl_sed.tasks import Task

SCORING_BATCH = 24


class FrameGrid(NamedTuple):
    """The network's output frames for one clip."""

    frames: int
    seconds: float


class ClipSet(Dataset[Batch]):
    def __init__(
        self,
        sources: Sequence[Source],
        tasks: Sequence[Task],
        features: FeatureSettings,
        grid: FrameGrid,
        cache_dir: Path,
    ) -> None:
        sources = [source for source in sources if source.clips]
        self.listed = [clip for source in sources for clip in source.listed]
        self.tasks = tasks
        self.grid = grid
        self.entries = [cached_mels(source.clips, features, cache_dir, source.name) for source in sources]
        self.clips = [clip for source in sources for clip in source.clips]
        self.kinds = np.array([LABEL_KINDS.index(source.kind) for source in sources for _ in source.clips])
        self.seconds = np.concatenate([entry.seconds for entry in self.entries])
        self._rows = [(number, row) for number, source in enumerate(sources) for row in range(len(source.clips))]

    def __len__(self) -> int:
        return len(self.clips)

    def __getitem__(self, indices: Sequence[int]) -> Batch:
        maps = [entry.mels for entry in self.entries]
        mels = np.stack([maps[number][row] for number, row in (self._rows[index] for index in indices)])
        audible_frames = torch.tensor([frames_covering(self.seconds[index], self.grid.seconds) for index in indices])
        return Batch(
            torch.from_numpy(mels),
            torch.arange(self.grid.frames) < audible_frames[:, None],
            torch.from_numpy(self.kinds[list(indices)]),
            {task.name: self._targets(task, indices) for task in self.tasks},
        )

    def durations(self) -> dict[str, float]:
        return {clip.name: float(seconds) for clip, seconds in zip(self.clips, self.seconds, strict=True)}

    def in_order(self, share: slice = slice(None)) -> DataLoader[Batch]:
        """Every clip once, or a share of those batches."""
        batches = [range(first, min(first + SCORING_BATCH, len(self))) for first in range(0, len(self), SCORING_BATCH)]
        return DataLoader(self, batch_size=None, sampler=batches[share])

    def _targets(self, task: Task, indices: Sequence[int]) -> Targets:
        clips, classes = [self.clips[index] for index in indices], len(task.classes)
        frames = _stack([task.frame_target(clip, *self.grid) for clip in clips], (self.grid.frames, classes))
        return Targets(*frames, *_stack([task.clip_target(clip) for clip in clips], (classes,)))


def _stack(targets: list[np.ndarray | None], shape: tuple[int, ...]) -> tuple[Tensor, Tensor]:
    unknown = np.zeros(shape, np.float32)
    values = np.stack([unknown if target is None else target for target in targets])
    return torch.from_numpy(values), torch.tensor([target is not None for target in targets])
