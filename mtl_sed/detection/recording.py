"""One recording's result, built up from its windows."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from mtl_sed.core.errors import UserError
from mtl_sed.core.features import decibels, frames_covering
from mtl_sed.detection.overview import Overview
from mtl_sed.detection.result import EVENTS, Detection, Piece, clip_labels
from mtl_sed.detection.tracks import RawTracks
from mtl_sed.detection.windows import Window
from mtl_sed.nn.network import Network
from mtl_sed.scoring.postprocessing import PostProcessing
from mtl_sed.scoring.predictions import ClipOutput


class Recording:
    """Pools windows' scores. A clip task takes their mean if its classes exclude one another, else their maximum."""

    def __init__(
        self, network: Network, post_processing: PostProcessing, scores: bool, overview: bool, tracks: type[RawTracks]
    ) -> None:
        self.name = ""
        self.seconds = 0.0
        self.error: UserError | None = None
        self._settings, self._tasks, self._post_processing = network.settings, network.tasks, post_processing
        self._events = network.classes.get(EVENTS, ())
        self._tracks = tracks(network.classes, post_processing, scores) if self._events else None
        self._overview = Overview(network.settings.features.bands) if overview else None
        self._pooled = {
            name: np.zeros(len(task.classes))
            for name, task in self._tasks.items()
            if task.is_kept and not task.has_frames
        }

    def add(self, window: Window, mels: Tensor, output: ClipOutput) -> None:
        if self.error:
            return
        if self._tracks:
            self._tracks.add(window.start, output, window.weights)
        for name, pooled in self._pooled.items():
            pool = np.add if self._tasks[name].is_exclusive else np.maximum
            self._pooled[name] = pool(pooled, output.by_task[name])
        if self._overview:
            self._overview.add(window.start * self._settings.time_stride, mels.float().numpy(force=True))

    def pieces(self, is_last: bool) -> Iterator[Piece]:
        """Yield any frame scores that are waiting, and with `is_last` the recording's result or error."""
        outcome = [self._outcome()] if is_last else []
        yield from self._tracks.drained() if self._tracks else ()
        yield from outcome

    def _outcome(self) -> Detection | UserError:
        if self.error:
            return self.error
        tracks, frame_seconds, features = self._tracks, self._settings.frame_seconds, self._settings.features
        events = tracks.finish(frame_seconds, self.seconds) if tracks else ()
        clip_scores = {name: self._clip_scores(name) for name in self._pooled}
        scene, tags = clip_labels(clip_scores, self._post_processing.threshold)
        levels = None
        if self._overview:
            magnitudes = self._overview.magnitudes(frames_covering(self.seconds, features.hop_seconds))
            levels = decibels(torch.from_numpy(magnitudes), features.db_range).numpy()
        return Detection(
            events=events,
            seconds=self.seconds,
            scene=scene,
            tags=tags,
            clip_scores=clip_scores,
            classes=self._events,
            frame_seconds=frame_seconds,
            frame_scores=tracks.frame_scores if tracks else None,
            boundary_scores=tracks.boundary_scores if tracks else None,
            overview=levels,
        )

    def _clip_scores(self, name: str) -> dict[str, float]:
        task, pooled = self._tasks[name], self._pooled[name]
        return dict(zip(task.classes, (pooled / pooled.sum() if task.is_exclusive else pooled).tolist(), strict=True))
