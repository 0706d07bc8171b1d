"""Events from samples as they come, with no limit of length."""

import math
import numbers
from collections.abc import Collection
from typing import NamedTuple

import numpy as np
from torch import Tensor

from mtl_sed.core.errors import UserError
from mtl_sed.detection.arrays import as_frames, in_full_scale
from mtl_sed.detection.decoding import SHORTEST_LAG, EventDecoder, PathDecoder, event_decoder
from mtl_sed.detection.live_frames import LiveFrames
from mtl_sed.detection.result import DetectedEvent
from mtl_sed.io.audio import mix_down
from mtl_sed.io.channels import heard_channels
from mtl_sed.io.streams import block_frames
from mtl_sed.scoring.postprocessing import PostProcessing

SHORTEST_DELAY = 1.0  # seconds
GATHERED_SECONDS = 0.1  # Without a delay, shorter chunks are gathered, so that tiny ones cost little.


class _Pace(NamedTuple):
    step: float  # seconds of new audio between two runs of the network
    context: float  # the least audio, in seconds, that the network gets after a frame
    lag: int | None  # frames that the decoder sees after an event

    @classmethod
    def within(cls, delay: float, frames: LiveFrames) -> "_Pace":
        """Share the delay, minus fixed costs, equally among the three fields. `lag` gets what a window cannot hold."""
        fixed = frames.rounding_seconds + SHORTEST_LAG * frames.frame_seconds
        shortest = max(SHORTEST_DELAY, math.ceil(10 * (fixed + 3 * frames.frame_seconds)) / 10)
        if not isinstance(delay, numbers.Real) or not shortest <= delay < math.inf:
            raise UserError(
                f"the delay is a number of seconds, at least {shortest:g} for this model, and not {delay!r}"
            )
        share = min((delay - fixed) / 3, frames.window_seconds / 3)
        return cls(share, share, SHORTEST_LAG + int((delay - fixed - 2 * share) / frames.frame_seconds))


class EventStream:
    """Detects events in live audio. `Detector.stream` makes one. Times count from the stream's first sample.

    stream = detector.stream(sample_rate=44100)
    for chunk in microphone:
        print(stream.push(chunk))
    print(stream.flush())
    """

    def __init__(
        self,
        frames: LiveFrames,
        rate: float,
        classes: tuple[str, ...],
        post: PostProcessing,
        delay: float | None,
        reported: Collection[str],
        channel: int | None,
    ) -> None:
        self._channel = channel
        self._frames, self._rate, self._reported = frames, rate, frozenset(reported)
        self._pace = pace = _Pace(GATHERED_SECONDS, 0, None) if delay is None else _Pace.within(delay, frames)
        self._step = max(1, int(pace.step * rate))  # samples
        self._decoder: EventDecoder
        if post.paths:
            self._decoder, self._columns = PathDecoder(classes, post, post.paths, pace.lag), slice(None)
        else:
            self._decoder, self._columns = event_decoder(classes, post, False, pace.lag), slice(len(classes))
        self._waiting: list[np.ndarray] = []  # (frames, channels)
        self._received = self._used = 0  # samples
        self._channels: int | None = None
        self._has_ended = False

    @property
    def seconds(self) -> float:
        """The length of the audio received so far."""
        return self._received / self._rate

    def push(self, samples: np.ndarray | Tensor) -> list[DetectedEvent]:
        """Take the next samples, however many, and return the events that are now known to have ended.

        Samples that are refused leave the stream as it was.
        """
        if not len(chunk := self._checked(samples)):
            return []
        self._waiting.append(chunk)
        self._received += len(chunk)
        if self._received - self._used < self._step:
            return []
        waiting, events = np.concatenate(self._waiting), []
        while len(waiting) >= self._step:
            # With a delay, the events depend on the steps, so the steps must not depend on the chunks' sizes.
            size = self._step if self._pace.lag else block_frames(self._rate, waiting.shape[1])
            events += self._advance(mix_down(waiting[:size], "the stream"), is_last=False)
            waiting = waiting[size:]
        self._waiting = [waiting.copy()]
        return events

    def flush(self) -> list[DetectedEvent]:
        """End the stream, and return its remaining events. One that is still going on ends with the audio."""
        is_done, self._has_ended = self._has_ended or not self._received, True
        return [] if is_done else self._advance(mix_down(np.concatenate(self._waiting), "the stream"), is_last=True)

    def _checked(self, samples: np.ndarray | Tensor) -> np.ndarray:
        """Check the samples and return a copy as (frames, channels), since a sound card's driver reuses its buffer."""
        if self._has_ended:
            raise UserError("flush has ended this stream; call detector.stream for a new one")
        if not isinstance(samples, np.ndarray | Tensor):
            hint = '; for 16-bit samples, use numpy.frombuffer(data, "<i2")' if isinstance(samples, bytes) else ""
            raise UserError(f"push takes an array or a tensor, not a {type(samples).__name__}{hint}")
        if (chunk := as_frames(samples, self._channels)).size == 0:
            return chunk[:0]
        if self._channels not in (None, chunk.shape[1]):
            raise UserError(f"the stream began with {self._channels} channel(s), unlike shape {tuple(samples.shape)}")
        if not np.isfinite(chunk).all():
            raise UserError("these samples hold values that are NaN or infinite")
        heard, self._channels = heard_channels(in_full_scale(chunk), self._channel, "the stream"), chunk.shape[1]
        return heard.copy()

    def _advance(self, mono: np.ndarray, is_last: bool) -> list[DetectedEvent]:
        self._used += len(mono)
        seconds = self._used / self._rate
        pieces = list(self._frames.advance(mono, seconds - self._pace.context, is_last))
        for number, scores in enumerate(pieces, 1):
            self._decoder.add(scores[:, self._columns], is_last and number == len(pieces))
        events = self._decoder.events(self._frames.frame_seconds, seconds)
        return sorted((event for event in events if event.label in self._reported), key=lambda event: event.offset)
