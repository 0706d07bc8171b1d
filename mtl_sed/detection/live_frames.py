"""Frame scores for audio that is still coming."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from itertools import batched

import numpy as np
import soxr

from mtl_sed.core.errors import UserError
from mtl_sed.core.features import frames_covering
from mtl_sed.detection.pipeline import Pipeline
from mtl_sed.detection.tracks import RawTracks
from mtl_sed.detection.windows import Cutter, Window, Windowing
from mtl_sed.scoring.averaging import RunningMean


class LiveFrames(ABC):
    frame_seconds: float
    window_seconds: float  # the length of the shortest window
    rounding_seconds: float  # how far the returned frames may fall short of the time that is due

    @abstractmethod
    def advance(self, samples: np.ndarray, due: float, is_last: bool) -> Iterator[np.ndarray]:
        """Take mono samples, and yield the scores that become final, (frames, columns). With a delay, up to `due`."""


class _NetworkFrames(LiveFrames):
    def __init__(self, pipeline: Pipeline, rate: float) -> None:
        settings = pipeline.network.settings
        self._pipeline, self._windowing = pipeline, Windowing(settings)
        self._rate, self._own_rate = rate, settings.features.sample_rate
        self._tracks = RawTracks(pipeline.network.classes, pipeline.post_processing, keep_scores=False)
        self._received = 0  # samples
        self.frame_seconds = self.rounding_seconds = settings.frame_seconds
        self.window_seconds = self._windowing.frames * self.frame_seconds

    def advance(self, samples: np.ndarray, due: float, is_last: bool) -> Iterator[np.ndarray]:
        self._received += len(samples)
        for windows in batched(self._windows(samples, is_last), self._pipeline.batch_size):
            for window, (_, output, problem) in zip(windows, self._pipeline.score_batch(windows), strict=True):
                if problem:
                    raise UserError(f"the stream {problem}")
                self._tracks.add(window.start, output, window.weights)
        if is_last:
            self._tracks.finish(self.frame_seconds, self._seconds)
        else:
            self._tracks.settle(self._settled(due))
        return filter(len, self._tracks.drained())

    @property
    def _seconds(self) -> float:
        return self._received / self._rate

    @abstractmethod
    def _windows(self, samples: np.ndarray, is_last: bool) -> Iterable[Window]: ...

    @abstractmethod
    def _settled(self, due: float) -> int:
        """How many of the stream's frames are final."""


class FramesAsInFile(_NetworkFrames):
    """Gives the same scores as a file would. A frame waits one window, in case the last window moves back over it."""

    def __init__(self, pipeline: Pipeline, rate: float) -> None:
        super().__init__(pipeline, rate)
        self._cutter = Cutter(self._windowing)
        self._resampler = None if rate == self._own_rate else soxr.ResampleStream(rate, self._own_rate, 1)

    def _windows(self, samples: np.ndarray, is_last: bool) -> Iterator[Window]:
        yield from self._cutter.add(self._resampler.resample_chunk(samples, is_last) if self._resampler else samples)
        yield from self._cutter.finish(self._seconds) if is_last else ()

    def _settled(self, due: float) -> int:
        return self._cutter.settled


class HurriedFrames(_NetworkFrames):
    """Scores with little delay: each call to `advance` scores the window that ends at the newest sample."""

    def __init__(self, pipeline: Pipeline, rate: float) -> None:
        super().__init__(pipeline, rate)
        self._held = np.empty(0, np.float32)

    def _windows(self, samples: np.ndarray, is_last: bool) -> Iterator[Window]:
        total = frames_covering(self._seconds, self.frame_seconds) if is_last else self._settled(self._seconds)
        frames = min(total, self._windowing.frames)
        held, first = np.concatenate([self._held, samples]), round((total - frames) * self.frame_seconds * self._rate)
        self._held = held[first - (self._received - len(held)) :]
        if frames:
            # Each window is resampled by itself, since a running resampler holds samples back.
            heard = (
                self._held if self._rate == self._own_rate else soxr.resample(self._held, self._rate, self._own_rate)
            )
            clip = heard[: self._windowing.settings.features.clip_samples]
            yield Window(total - frames, frames, clip, self._windowing.weights(frames))

    def _settled(self, due: float) -> int:
        return int(due / self.frame_seconds)


class MeanFrames(LiveFrames):
    """The mean of the live frame scores of an ensemble's members."""

    def __init__(self, members: Sequence[LiveFrames]) -> None:
        self._members = members
        self._mean = RunningMean([member.frame_seconds for member in members])
        self.frame_seconds = min(member.frame_seconds for member in members)
        self.window_seconds = min(member.window_seconds for member in members)
        # The mean waits for each member's next frame, and is then rounded to frames of its own.
        self.rounding_seconds = max(each.rounding_seconds + each.frame_seconds for each in members) + self.frame_seconds

    def advance(self, samples: np.ndarray, due: float, is_last: bool) -> Iterator[np.ndarray]:
        for index, member in enumerate(self._members):
            for scores in member.advance(samples, due, is_last):
                self._mean.add(index, scores)
        return self._mean.take(is_last)
