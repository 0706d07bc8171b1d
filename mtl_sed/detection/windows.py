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
        """In samples."""
        return self.settings.features.clip_samples + round(EXCESS_SECONDS * self.settings.features.sample_rate)

    def weights(self, frames: int) -> np.ndarray:
        """A window's say in each of its frames, which fades over the overlap at both ends."""
        rising = np.arange(1, frames + 1, dtype=np.float32)
        return np.minimum(np.minimum(rising, rising[::-1]) / (self.overlap + 1), 1)

    def cut(self, stream: Stream) -> Iterator[Window]:
        """The last window moves back to end with the audio, so that only a short recording is padded."""
        held, dropped, start = np.empty(0, np.float32), 0, 0

        def window(start: int, frames: int) -> Window:
            samples = held[start * self.frame_samples - dropped :][: self.settings.features.clip_samples]
            return Window(start, frames, samples, self.weights(frames))

        for block in stream.mono(self.settings.features.sample_rate):
            unneeded = max(0, start - self.step) * self.frame_samples - dropped
            held, dropped = np.concatenate([held[unneeded:], block]), dropped + unneeded
            while dropped + len(held) > start * self.frame_samples + self.longest_clip:
                yield window(start, self.frames)
                start += self.step
        total = frames_covering(stream.seconds, self.settings.frame_seconds)
        if start == 0:
            yield window(0, min(total, self.settings.clip_frames))
        elif (last := total - self.frames) > start - self.step:
            for first in (*range(start, last, self.step), last):
                yield window(first, self.frames)
