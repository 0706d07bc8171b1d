"""From a recording's frame scores to its events, a stretch at a time."""

import math
from abc import ABC, abstractmethod
from dataclasses import replace

import numpy as np

from mtl_sed.detection.result import DetectedEvent
from mtl_sed.scoring.boxes import BoxFinder
from mtl_sed.scoring.frame_scores import FrameScores
from mtl_sed.scoring.paths import MARGIN, PathFinder, PathSettings
from mtl_sed.scoring.postprocessing import PostProcessing

STRETCH_FRAMES = 4096
SHORTEST_LAG = MARGIN + 1  # the fewest frames after an event in which every decoder can tell that it has ended


def event_decoder(
    classes: tuple[str, ...], post_processing: PostProcessing, keep_scores: bool, lag: int | None = None
) -> "EventDecoder":
    """Build a decoder. With a `lag`, it shortens filters and decides early, to report events within `lag` frames."""
    decoder = _MedianDecoder if post_processing.method == "median" else _BoxDecoder
    return decoder(classes, post_processing, keep_scores, lag)


class EventDecoder(ABC):
    """Decodes scores in parts, with the same result as filtering and thresholding all frames at once."""

    def __init__(
        self, classes: tuple[str, ...], post_processing: PostProcessing, keep_scores: bool, margin: int
    ) -> None:
        """A frame is decoded once the `margin` of frames after it is known."""
        self._classes = classes
        self._post_processing = post_processing
        self._thresholds = post_processing.event_thresholds(classes)
        self._margin = margin
        self._waiting: list[np.ndarray] = []  # the frames not yet decoded, preceded by `margin` decoded ones
        self._received = self._decoded = 0
        self._has_ended = False
        self._runs: list[list[tuple[float, float, float]]] = [[] for _ in classes]  # first frame, stop, sum of scores
        self._kept = bytearray() if keep_scores else None  # grows in place, where joining arrays would double it

    @property
    def frame_scores(self) -> np.ndarray | None:
        return None if self._kept is None else np.frombuffer(self._kept, np.float32).reshape(-1, len(self._classes))

    def add(self, scores: np.ndarray, is_last: bool = False) -> None:
        """Take the next scores, (frames, classes), and decode them once enough have arrived."""
        self._waiting.append(scores)
        self._received += len(scores)
        self._has_ended = is_last
        stop = self._received - (0 if is_last else self._margin)
        if is_last or stop >= self._decoded + STRETCH_FRAMES:
            self._decode_up_to(stop, is_last)

    def events(self, frame_seconds: float, seconds: float) -> tuple[DetectedEvent, ...]:
        """Return the events that have ended since the last call, by onset. `seconds` is the audio's length so far."""
        if (known := self._received - self._margin) > self._decoded:
            self._decode_up_to(known, is_last=False)

        def time(frame: float) -> float:
            return round(min(frame * frame_seconds, seconds), 6)

        events = []
        for label, runs in zip(self._classes, self._runs, strict=True):
            ended = len(runs) - (bool(runs) and self._may_grow(runs[-1][1]))
            for first, stop, total in runs[:ended]:
                events.append(DetectedEvent(label, time(first), time(stop), round(total / (stop - first), 4)))
            del runs[:ended]
        return tuple(sorted(events, key=lambda event: event.onset))

    def _may_grow(self, stop: float) -> bool:
        """Whether a run that stops at this frame may go on in the next stretch."""
        return False

    def _decode_up_to(self, stop: int, is_last: bool) -> None:
        scores = np.concatenate(self._waiting)
        origin = self._received - len(scores)
        new = slice(self._decoded - origin, stop - origin)
        self._decode(FrameScores.join(self._classes, {"": (np.arange(len(scores) + 1), scores)}), new, is_last)
        self._waiting, self._decoded = [scores[max(0, new.stop - self._margin) :]], stop

    @abstractmethod
    def _decode(self, frames: FrameScores, new: slice, is_last: bool) -> None:
        """Decode the `new` frames, adding to `_runs` and to any kept scores."""


class _MedianDecoder(EventDecoder):
    def __init__(self, classes: tuple[str, ...], post: PostProcessing, keep_scores: bool, lag: int | None) -> None:
        if lag:
            lengths = {label: min(length, 2 * lag - 1) for label, length in post.median_frames.items()}
            post = post.model_copy(update={"median_frames": lengths})
        super().__init__(classes, post, keep_scores, max(post.median_frames.values()) // 2)

    def _may_grow(self, stop: float) -> bool:
        return stop == self._decoded and not self._has_ended

    def _decode(self, frames: FrameScores, new: slice, is_last: bool) -> None:
        values = self._post_processing.smoothed(frames).values[:, new]
        stretch = replace(frames, bounds=np.array([0, values.shape[1]]), values=values)
        for row, first, last in np.transpose(stretch.runs(self._thresholds)).tolist():
            runs, onset, total = self._runs[row], self._decoded + first, float(values[row, first : last + 1].sum())
            if runs and runs[-1][1] == onset:
                onset, _, earlier_total = runs.pop()
                total += earlier_total
            runs.append((onset, self._decoded + last + 1, total))
        if self._kept is not None:
            self._kept += values.T.astype(np.float32).tobytes()


class _BoxDecoder(EventDecoder):
    def __init__(self, classes: tuple[str, ...], post: PostProcessing, keep_scores: bool, lag: int | None) -> None:
        filters = [post.boxes[label] for label in classes]
        if lag:  # At most half of the lag is spent on finding an edge, and the rest on waiting for a box that may join.
            filters = [box.model_copy(update={"half_window": min(box.half_window, lag // 2)}) for box in filters]
        margin = max(box.half_window for box in filters)
        super().__init__(classes, post, keep_scores, margin)
        self._finders = [BoxFinder(box, lag - margin if lag else math.inf) for box in filters]

    def _decode(self, frames: FrameScores, new: slice, is_last: bool) -> None:
        if self._kept is not None:
            self._kept += np.zeros_like(frames.values[:, new], np.float32).tobytes()
        kept, origin = self.frame_scores, self._decoded - new.start
        for row, finder in enumerate(self._finders):
            for first, stop, total in finder.advance(frames.values[row], new, is_last).tolist():
                first, stop, score = origin + int(first), origin + int(stop), total / (stop - first)
                if score > self._thresholds[row, 0]:
                    self._runs[row].append((first, stop, total))
                if kept is not None:
                    kept[first:stop, row] = score


class PathDecoder(EventDecoder):
    """Decodes by best path. Its columns are the class scores and then any boundary scores. It keeps no scores."""

    def __init__(
        self, classes: tuple[str, ...], post: PostProcessing, paths: PathSettings, lag: int | None = None
    ) -> None:
        super().__init__(classes, post, False, MARGIN)
        self._finder = PathFinder(paths, len(classes), lag - MARGIN if lag else math.inf)

    def _decode(self, frames: FrameScores, new: slice, is_last: bool) -> None:
        values, boundaries = np.split(frames.values, [len(self._classes)])
        edge_scores = boundaries if len(boundaries) else None
        found = self._finder.advance(values, edge_scores, new, self._decoded - new.start, is_last)
        for row, onset, offset, confidence, _ in found.tolist():
            if confidence > self._thresholds[int(row), 0]:
                self._runs[int(row)].append((onset, offset, confidence * (offset - onset)))
