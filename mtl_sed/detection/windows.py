"""Cutting audio into the clips that a network was trained on."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from mtl_sed.core.features import frames_covering
from mtl_sed.io.streams import Stream
from mtl_sed.nn.settings import NetworkSettings

OVERLAP = 0.05  # of a window
EXCESS_SECONDS = 0.02  # audio that is at most this much longer than a clip is one clip, as in test scoring


class Window(NamedTuple):
    start: int  # in output frames
    frames: int  # those that are not padding
    samples: np.ndarray  # at most one clip's
    weights: np.ndarray  # (frames,)


@dataclass(frozen=True)
class Windowing:
    """Windows start on the grid of output frames, so their scores line up however long the audio is."""

    settings: NetworkSettings

    @cached_property
    def frame_samples(self) -> int:
        return self.settings.time_stride * self.settings.features.hop

    @cached_property
    def frames(self) -> int:
        """The frames that lie wholly inside a clip."""
        return max(1, self.settings.features.clip_samples // self.frame_samples)

    @cached_property
    def overlap(self) -> int:
        return round(OVERLAP * self.frames)

    @cached_property
    def step(self) -> int:
        return self.frames - self.overlap

    @cached_property
    def longest_clip(self) -> int:
        """The most samples that are still treated as a single clip."""
        return self.settings.features.clip_samples + round(EXCESS_SECONDS * self.settings.features.sample_rate)

    def weights(self, frames: int) -> np.ndarray:
        """Return a window's weight in each of its frames, which fades over the overlap at both ends."""
        rising = np.arange(1, frames + 1, dtype=np.float32)
        return np.minimum(np.minimum(rising, rising[::-1]) / (self.overlap + 1), 1)

    def cut(self, stream: Stream) -> Iterator[Window]:
        cutter = Cutter(self)
        for block in stream.mono(self.settings.features.sample_rate):
            yield from cutter.add(block)
        yield from cutter.finish(stream.seconds)


class Cutter:
    """Cuts samples into windows as they come. It holds only those that a later window may need."""

    def __init__(self, windowing: Windowing) -> None:
        self._windowing = windowing
        self._held, self._dropped = np.empty(0, np.float32), 0
        self._start = 0  # the next window's first frame

    @property
    def settled(self) -> int:
        """How many frames no later window covers, wherever the audio ends."""
        received = (self._dropped + len(self._held)) // self._windowing.frame_samples
        return min(self._start, received - self._windowing.frames)

    def add(self, samples: np.ndarray) -> Iterator[Window]:
        windowing = self._windowing
        unneeded = max(0, self._start - windowing.step) * windowing.frame_samples - self._dropped
        self._held, self._dropped = np.concatenate([self._held[unneeded:], samples]), self._dropped + unneeded
        while self._dropped + len(self._held) > self._start * windowing.frame_samples + windowing.longest_clip:
            yield self._window(self._start, windowing.frames)
            self._start += windowing.step

    def finish(self, seconds: float) -> Iterator[Window]:
        """Yield the remaining windows. The last moves back to end with the audio, so only short audio is padded."""
        windowing = self._windowing
        total = frames_covering(seconds, windowing.settings.frame_seconds)
        if self._start == 0:
            yield self._window(0, min(total, windowing.settings.clip_frames))
        elif (last := total - windowing.frames) > self._start - windowing.step:
            for first in (*range(self._start, last, windowing.step), last):
                yield self._window(first, windowing.frames)

    def _window(self, start: int, frames: int) -> Window:
        windowing = self._windowing
        samples = self._held[start * windowing.frame_samples - self._dropped :]
        return Window(start, frames, samples[: windowing.settings.features.clip_samples], windowing.weights(frames))
