"""Frame scores of many clips, and the events that a threshold finds in them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from mtl_sed.core.labels import Event

Detections = Mapping[str, Sequence[Event]]


@dataclass(frozen=True)
class FrameScores:
    """The clips' frames laid end to end. There is no padding, and frames need not be of one length."""

    clips: tuple[str, ...]
    classes: tuple[str, ...]
    bounds: np.ndarray  # (clips + 1,): clip i has the frames bounds[i] to bounds[i + 1]
    onsets: np.ndarray  # (frames,) seconds into the clip
    offsets: np.ndarray  # (frames,)
    values: np.ndarray  # (classes, frames) float64

    @classmethod
    def join(cls, classes: Sequence[str], clips: Mapping[str, tuple[np.ndarray, np.ndarray]]) -> "FrameScores":
        """Concatenate clips, each given as its frame edges (frames + 1,) and its scores (frames, classes)."""
        edges, scores = zip(*clips.values(), strict=True)
        return cls(
            tuple(clips),
            tuple(classes),
            np.cumsum([0, *map(len, scores)]),
            np.concatenate([times[:-1] for times in edges], dtype=np.float64),
            np.concatenate([times[1:] for times in edges], dtype=np.float64),
            np.ascontiguousarray(np.concatenate(scores).T, dtype=np.float64),
        )

    def frames_of(self, index: int) -> slice:
        return slice(self.bounds[index], self.bounds[index + 1])

    def clip_of_frame(self) -> np.ndarray:
        return np.repeat(np.arange(len(self.clips)), np.diff(self.bounds))

    def runs(self, threshold: float | np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the class, first frame and last frame of each run of frames that score above the threshold."""
        active = self.values > threshold
        continues = np.zeros((len(self.classes), active.shape[1] + 1), bool)  # is a frame in its predecessor's run?
        continues[:, 1:-1] = active[:, 1:] & active[:, :-1]
        continues[:, self.bounds] = False
        firsts, lasts = (np.flatnonzero(active & ~edge) for edge in (continues[:, :-1], continues[:, 1:]))
        return firsts // active.shape[1], firsts % active.shape[1], lasts % active.shape[1]

    def detect(self, threshold: float | np.ndarray) -> dict[str, list[Event]]:
        classes, firsts, lasts = self.runs(threshold)
        columns = (self.clip_of_frame()[firsts], classes, self.onsets[firsts], self.offsets[lasts])
        events: dict[str, list[Event]] = {clip: [] for clip in self.clips}
        for clip, label, onset, offset in zip(*(column.tolist() for column in columns), strict=True):
            events[self.clips[clip]].append(Event(self.classes[label], onset, offset))
        return events
