"""The run or ensemble that `distil_from` names, and its scores for a run's training clips."""

import hashlib
import json
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import BinaryIO, Self

import numpy as np
import torch

from mtl_sed.core.errors import UserError, some
from mtl_sed.core.features import frames_covering
from mtl_sed.core.regridding import regridded
from mtl_sed.data.cache import STORED, CachedRows, ensure_entry, entry_path
from mtl_sed.data.clip_set import FrameGrid
from mtl_sed.data.soft_targets import SoftTargets
from mtl_sed.datasets.corpus import Source
from mtl_sed.detection.base import BaseDetector
from mtl_sed.detection.detector import Detector
from mtl_sed.detection.model_files import MODEL_FILES, model_folder
from mtl_sed.detection.result import BOUNDARIES, EVENTS
from mtl_sed.io.digests import digests_of
from mtl_sed.reporting.results import predict_clips


@dataclass(frozen=True)
class TeachingModel:
    path: Path
    detector: BaseDetector
    cache_dir: Path

    @classmethod
    def load(cls, path: Path, device: torch.device, trust: Collection[str], cache_dir: Path) -> Self:
        return cls(path, Detector.load(path, device, trust=trust), cache_dir)

    @cached_property
    def digest(self) -> str:
        """A hash of the model's files, which does not depend on where their folder is."""
        files = sorted(path for path in model_folder(self.path).rglob("*") if path.name in MODEL_FILES)
        return hashlib.sha256("".join(digests_of(files, self.cache_dir).values()).encode()).hexdigest()[:32]

    def require_classes(self, classes: Sequence[str]) -> None:
        if self.detector.main_task != EVENTS:
            raise UserError(f"distil_from={self.path} has no frame scores: its task is {self.detector.main_task}")
        if tuple(classes) != self.detector.classes:
            odd = some(sorted({*classes} ^ {*self.detector.classes})) or "they are in another order"
            raise UserError(f"distil_from={self.path} and this dataset differ in their classes: {odd}")

    def soft_targets(self, grid: FrameGrid, clip_seconds: float, share: float) -> SoftTargets:
        events = len(self.detector.classes)
        columns = {EVENTS: slice(events), BOUNDARIES: slice(events, None)}
        taught = {task: span for task, span in columns.items() if task in self.detector.tasks}
        return SoftTargets(partial(self._cached_scores, grid, clip_seconds), taught, share)

    def _cached_scores(self, grid: FrameGrid, clip_seconds: float, source: Source) -> CachedRows:
        detector = self.detector
        columns = sum(len(task.classes) for task in detector.tasks.values() if task.has_frames)

        def build(file: BinaryIO) -> None:
            predictions, durations = predict_clips(detector, source, clip_seconds, self.cache_dir)
            outputs = detector.post_processing.with_silencing(predictions).outputs()
            for clip in source.clips:
                # Padding has no events, so that it adds none to a mixture.
                row = np.zeros((grid.frames, columns), STORED)
                heard = min(grid.frames, frames_covering(durations[clip.name], grid.seconds))
                row[:heard] = regridded(outputs[clip.name].columns, detector.frame_seconds, heard, grid.seconds)
                file.write(row.tobytes())

        path = entry_path("taught", source.clips, json.dumps([self.digest, grid, clip_seconds]), self.cache_dir)
        ensure_entry(path, self.cache_dir, build)
        return CachedRows(path, (len(source.clips), grid.frames, columns))
