"""The events of many clips as arrays, which can be searched by time."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from mtl_sed.core.labels import LATEST_SECONDS, merge_overlaps
from mtl_sed.scoring.frame_scores import Detections, FrameScores


def keys(groups: np.ndarray, times: np.ndarray) -> np.ndarray:
    """Return keys that sort by group and then by time, with no rounding. NumPy orders complex numbers that way."""
    return groups + 1j * times


@dataclass(frozen=True)
class Spans:
    """Time spans, sorted by track and then by time. A track is one class in one clip; its spans do not overlap."""

    class_count: int
    tracks: np.ndarray  # clip * class_count + class
    onsets: np.ndarray
    offsets: np.ndarray

    @classmethod
    def of(cls, events: Detections, clips: Sequence[str], classes: Sequence[str]) -> "Spans":
        """Convert events to spans. `classes` must be sorted. Events of other clips and classes are left out."""
        numbers = {label: number for number, label in enumerate(classes)}
        rows = (
            (index * len(classes) + numbers[label], onset, offset)
            for index, clip in enumerate(clips)
            for label, onset, offset in merge_overlaps(events.get(clip, ()))
            if label in numbers
        )
        return cls.of_rows(rows, len(classes))

    @classmethod
    def of_rows(cls, rows: Iterable[tuple[int, float, float]], class_count: int) -> "Spans":
        table = np.fromiter(rows, [("track", np.int64), ("onset", np.float64), ("offset", np.float64)])
        return cls(class_count, table["track"].copy(), table["onset"].copy(), table["offset"].copy())

    @classmethod
    def above(cls, threshold: float, scores: FrameScores, classes: Sequence[str]) -> "Spans":
        """Return the same events as `scores.detect`, without making a Python object for each."""
        numbers = {label: number for number, label in enumerate(classes)}
        rows, firsts, lasts = scores.runs(threshold)
        labels = np.array([numbers.get(label, -1) for label in scores.classes])[rows]
        tracks = scores.clip_of_frame()[firsts] * len(classes) + labels
        found = cls(len(classes), tracks, scores.onsets[firsts], scores.offsets[lasts])
        kept = np.flatnonzero((labels >= 0) & (found.lengths > 0))
        return found[kept[tracks[kept].argsort(kind="stable")]]

    def __len__(self) -> int:
        return len(self.tracks)

    def __getitem__(self, chosen: np.ndarray) -> "Spans":
        return Spans(self.class_count, self.tracks[chosen], self.onsets[chosen], self.offsets[chosen])

    @property
    def clips(self) -> np.ndarray:
        return self.tracks // self.class_count

    @property
    def labels(self) -> np.ndarray:
        return self.tracks % self.class_count

    @property
    def lengths(self) -> np.ndarray:
        return self.offsets - self.onsets

    @cached_property
    def seconds_before(self) -> np.ndarray:
        """The total length of the spans before each one, (spans + 1,). Spans that have no end count as 0."""
        return np.append(0, np.where(self.offsets < LATEST_SECONDS, self.lengths, 0).cumsum())

    def seconds_in(self, others: "Spans") -> np.ndarray:
        """Return how many seconds of each of the `others` are covered by these spans in the same track."""
        seconds = np.zeros(len(others))
        if len(self):
            firsts, stops = self.overlapping(others)
            touched = firsts < stops
            first, last = firsts[touched], stops[touched] - 1
            onsets, offsets = others.onsets[touched], others.offsets[touched]
            before = self.seconds_before[last] - self.seconds_before[first] - (onsets - self.onsets[first]).clip(0)
            seconds[touched] = before + np.minimum(offsets, self.offsets[last]) - self.onsets[last]
        return seconds

    def by_class(self, weights: np.ndarray | None = None) -> np.ndarray:
        """Return how many spans each class has, or the sum of their weights, as (classes,)."""
        return np.bincount(self.labels, weights, self.class_count)

    def overlapping(self, others: "Spans") -> tuple[np.ndarray, np.ndarray]:
        """Return the index range (first, stop) of the spans that overlap each of the `others` in the same track."""
        onsets, offsets = self._edges
        firsts = offsets.searchsorted(keys(others.tracks, others.onsets), "right")
        return firsts, onsets.searchsorted(keys(others.tracks, others.offsets))

    @cached_property
    def _edges(self) -> tuple[np.ndarray, np.ndarray]:
        return keys(self.tracks, self.onsets), keys(self.tracks, self.offsets)

    def reaches(self, share: float) -> np.ndarray:
        """Return for each span how late a detection can end and still have `share` of it covered by the span's track.

        A span of 3 s is 30% of 10 s, so it reaches 10 s past its onset. Any reach that remains when the track's next
        span starts is added to that span's. Only the few tracks that reach a detection's end can be its cross-triggers.
        """
        earned = np.append(0, (self.lengths / share + 1e-4).cumsum())  # a little more, to allow for rounding
        reaches = np.maximum.accumulate(keys(self.tracks, self.onsets - earned[:-1])).imag + earned[1:]
        has_next = np.flatnonzero(np.diff(self.tracks) == 0)
        reaches[has_next] = np.minimum(reaches[has_next], self.onsets[has_next + 1])
        return reaches
