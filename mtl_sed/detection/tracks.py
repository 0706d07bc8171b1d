"""One recording's frames, from its windows' scores to its events."""

from collections.abc import Iterator, Mapping

import numpy as np

from mtl_sed.detection.decoding import PathDecoder, event_decoder
from mtl_sed.detection.result import BOUNDARIES, EVENTS, DetectedEvent
from mtl_sed.detection.stitching import Stitcher
from mtl_sed.scoring.postprocessing import PostProcessing
from mtl_sed.scoring.predictions import ClipOutput


class RawTracks:
    """Stitches windows' scores and holds them until `drained` is called. Boundary scores are further columns."""

    def __init__(self, classes: Mapping[str, tuple[str, ...]], post: PostProcessing, keep_scores: bool) -> None:
        self._classes, self._edges = len(classes[EVENTS]), len(classes.get(BOUNDARIES, ()))
        self._silences = post.silence_absent
        self._stitcher = Stitcher(self._classes + self._edges)
        self._waiting: list[np.ndarray] = []

    @property
    def frame_scores(self) -> np.ndarray | None:
        return None

    @property
    def boundary_scores(self) -> np.ndarray | None:
        return None

    def add(self, start: int, output: ClipOutput, weights: np.ndarray) -> None:
        ceiling = np.ones(self._classes + self._edges, np.float32)
        if self._silences:
            ceiling[: self._classes] = output.by_task[EVENTS]
        self.take(self._stitcher.add(start, output.columns, weights, ceiling))

    def settle(self, frames: int) -> None:
        """Pass on the recording's first `frames` without waiting for the next window."""
        self.take(self._stitcher.before(frames))

    def finish(self, frame_seconds: float, seconds: float) -> tuple[DetectedEvent, ...]:
        self.take(self._stitcher.rest(), is_last=True)
        return ()

    def take(self, stitched: np.ndarray, is_last: bool = False) -> None:
        """Receive the next stitched scores, (frames, columns)."""
        self._waiting.append(stitched)

    def drained(self) -> Iterator[np.ndarray]:
        waiting, self._waiting = self._waiting, []
        return iter(waiting)


class FrameTracks(RawTracks):
    """Stitches windows' scores and decodes them into events as they arrive."""

    def __init__(self, classes: Mapping[str, tuple[str, ...]], post: PostProcessing, keep_scores: bool) -> None:
        super().__init__(classes, post, keep_scores)
        events = classes[EVENTS]
        self._filter = event_decoder(events, post, keep_scores) if keep_scores or not post.paths else None
        self._paths = PathDecoder(events, post, post.paths) if post.paths else None
        self._kept = bytearray() if keep_scores and self._edges else None

    @property
    def frame_scores(self) -> np.ndarray | None:
        return self._filter.frame_scores if self._filter else None

    @property
    def boundary_scores(self) -> np.ndarray | None:
        return None if self._kept is None else np.frombuffer(self._kept, np.float32).reshape(-1, self._edges)

    def finish(self, frame_seconds: float, seconds: float) -> tuple[DetectedEvent, ...]:
        super().finish(frame_seconds, seconds)
        decoder = self._paths or self._filter
        assert decoder
        return decoder.events(frame_seconds, seconds)

    def take(self, stitched: np.ndarray, is_last: bool = False) -> None:
        if self._filter:
            self._filter.add(stitched[:, : self._classes], is_last)
        if self._paths:
            self._paths.add(stitched, is_last)
        if self._kept is not None:
            self._kept += stitched[:, self._classes :].tobytes()
