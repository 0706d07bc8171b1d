"""Cached clips and their labels, served a batch at a time."""

from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import Dataset

from mtl_sed.core.batch import Batch, Targets
from mtl_sed.core.features import FeatureSettings, frames_covering
from mtl_sed.core.labels import LABEL_KINDS, Clip
from mtl_sed.core.parts import Role
from mtl_sed.core.tasks import Task, frames_touched
from mtl_sed.data.cache import CachedRows, cached_mels
from mtl_sed.data.encoded import cached_frames
from mtl_sed.data.soft_targets import SoftTargets
from mtl_sed.datasets.corpus import Source, labels_digest
from mtl_sed.nn.encoder import FrozenEncoder
from mtl_sed.nn.network import NetworkSettings

SCORING_BATCH = 24
TASK = Role(
    "A task is a subclass of mtl_sed.Task that sets `classes`. Its frame_target gives (frames, classes) and its "
    "clip_target (classes,), from 0 to 1, with NaN or None for what is not known",
    Task,
)


class FrameGrid(NamedTuple):
    """The network's output frames for one clip."""

    frames: int
    seconds: float
    stride: int  # input frames per output frame

    @classmethod
    def of(cls, model: NetworkSettings) -> "FrameGrid":
        return cls(model.clip_frames, model.frame_seconds, model.time_stride)


class ClipSet(Dataset[Batch]):
    def __init__(
        self,
        sources: Sequence[Source],
        tasks: Mapping[str, Task],
        features: FeatureSettings,
        grid: FrameGrid,
        cache_dir: Path,
        encoder: FrozenEncoder | None = None,
        soft_targets: SoftTargets | None = None,
    ) -> None:
        sources = [source for source in sources if source.clips]
        self.listed = [clip for source in sources for clip in source.listed]
        self.tasks = tasks
        self.grid = grid
        self.entries = [cached_mels(source.clips, features, cache_dir, source.name) for source in sources]
        self._encoded = encoder and [
            cached_frames(source.clips, mels.seconds, encoder, cache_dir, source.name)
            for source, mels in zip(sources, self.entries, strict=True)
        ]
        self._soft_targets = soft_targets
        self._scores = [soft_targets.scores_for(source) for source in sources] if soft_targets else []
        self.clips = [clip for source in sources for clip in source.clips]
        self.kinds = np.array([LABEL_KINDS.index(source.kind) for source in sources for _ in source.clips])
        self.seconds = np.concatenate([entry.seconds for entry in self.entries])
        self._rows = [(number, row) for number, source in enumerate(sources) for row in range(len(source.clips))]

    def __len__(self) -> int:
        return len(self.clips)

    def __getitem__(self, indices: Sequence[int]) -> Batch:
        audible_frames = torch.tensor([frames_covering(self.seconds[index], self.grid.seconds) for index in indices])
        clips, kinds = [self.clips[index] for index in indices], self.kinds[list(indices)]
        targets = {name: self._targets(task, clips) for name, task in self.tasks.items()}
        if self._soft_targets:
            targets = self._soft_targets.blended(targets, self._read(self._scores, indices))
        return Batch(
            self._read(self.entries, indices),
            torch.arange(self.grid.frames) < audible_frames[:, None],
            torch.from_numpy(kinds),
            targets,
            torch.tensor(indices),
            self.grid.stride,
            self.unlabelled_among(indices),
            self._read(self._encoded, indices) if self._encoded else None,
        )

    def _read(self, entries: Sequence[CachedRows], indices: Sequence[int]) -> Tensor:
        maps = [entry.rows for entry in entries]
        return torch.from_numpy(np.stack([maps[number][row] for number, row in (self._rows[i] for i in indices)]))

    def unlabelled_among(self, indices: Sequence[int]) -> int:
        return int((self.kinds[list(indices)] == LABEL_KINDS.index("unlabelled")).sum())

    @cached_property
    def digest(self) -> str:
        return labels_digest(self.clips)

    def batches(self) -> Iterator[Batch]:
        return map(self.__getitem__, self.in_order())

    def durations(self) -> dict[str, float]:
        return {clip.name: float(seconds) for clip, seconds in zip(self.clips, self.seconds, strict=True)}

    def in_order(self, size: int = SCORING_BATCH) -> list[range]:
        """Return the indices of consecutive batches that hold every clip once."""
        return [range(first, min(first + size, len(self))) for first in range(0, len(self), size)]

    def has_targets(self, task: Task) -> bool:
        labels = (self._targets(task, [clip]) for clip in self.clips)
        return any(each.frames_known.any() or each.clip_known.any() for each in labels)

    def _targets(self, task: Task, clips: Sequence[Clip]) -> Targets:
        frames, seconds, classes = self.grid.frames, self.grid.seconds, len(task.classes)
        on_frames = [task.frame_target(clip, frames, seconds) if task.has_frames else None for clip in clips]
        on_clips = [task.clip_target(clip) for clip in clips]
        values, known = _stack(task, on_frames, (frames, classes))
        for row, clip in enumerate(() if task.masks_unknown else clips):
            for each in clip.unknown:
                place = row, frames_touched(each.onset, each.offset, seconds)
                values[place], known[place] = 0, False
        return Targets(values, known, *_stack(task, on_clips, (classes,)), is_exclusive=task.is_exclusive)


def _stack(task: Task, targets: Sequence[np.ndarray | None], shape: tuple[int, ...]) -> tuple[Tensor, Tensor]:
    """Stack the clips' targets. Return their values, with 0 where unknown, and the mask of known values."""
    values = np.full((len(targets), *shape), np.nan, np.float32)
    for row, target in zip(values, targets, strict=True):
        if target is not None:
            if np.shape(target) != shape:
                raise TASK.broken(type(task).__name__, f"gave a target of shape {np.shape(target)}, and not {shape}")
            row[:] = target
    known = ~np.isnan(values)
    values[~known] = 0
    if values.min() < 0 or values.max() > 1:
        raise TASK.broken(type(task).__name__, f"gave targets from {values.min():g} to {values.max():g}")
    return torch.from_numpy(values), torch.from_numpy(known)
