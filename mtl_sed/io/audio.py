"""Decoding audio files to mono waveforms."""

import math
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

import numpy as np
import soxr

from mtl_sed.core.errors import UserError
from mtl_sed.core.labels import Clip
from mtl_sed.io.containers import opened
from mtl_sed.io.polarity import inverted_channels
from mtl_sed.io.problems import Problems, gathering

LONGEST_CLIP = 1.5  # times clip_seconds: a little excess is cut off, and more is refused


def audio_seconds(path: Path, channel: int | None = None) -> float:
    """Return the file's length in seconds. A file that lacks the `channel` is refused."""
    with opened(path, channel) as file:
        return file.frames / file.samplerate


def usable_seconds(clip: Clip, file_seconds: float, clip_seconds: float) -> float:
    seconds = min(file_seconds, clip.end or math.inf) - clip.start
    if seconds > (limit := LONGEST_CLIP * clip_seconds):
        raise UserError(f"{clip.audio} lasts {seconds:.1f} s, and a clip may last {limit:g} s at most")
    return seconds


def measure_all[Item](
    seconds_of: Callable[[Item], float], items: Iterable[Item], outer: Problems | None = None
) -> dict[Item, float]:
    """Return each item's seconds. All broken files are reported together: in one error, or in the `outer` problems."""
    seconds = {}
    with gathering(outer) as problems:
        for item in items:
            try:
                seconds[item] = seconds_of(item)
            except UserError as error:
                problems.add(error, "mend or remove these audio files")
    return seconds


def read_mono(
    path: Path, sample_rate: int, start: float = 0.0, seconds: float | None = None, channel: int | None = None
) -> np.ndarray:
    """Read one channel, or else the mean of all, from `start` on, resampled and in float32."""
    (mono,) = read_spans(path, sample_rate, [(start, seconds)], channel)
    return mono


def read_spans(
    path: Path, sample_rate: int, spans: Iterable[tuple[float, float | None]], channel: int | None = None
) -> Iterator[np.ndarray]:
    """Yield the mono samples of each (start, seconds). Consecutive spans need no seek, which is slow in an MP3."""
    with opened(path, channel) as file:
        rate, length, position = file.samplerate, file.frames, 0
        for start, seconds in spans:
            if (first := round(start * rate)) != position:
                file.go_to(first)
            wanted = length - first if seconds is None else min(length - first, round(seconds * rate))
            if len(channels := file.read_frames(wanted)) < wanted:
                raise UserError(f"{path} is cut short or damaged: it holds less than its {length / rate:.2f} s")
            position, mono = first + len(channels), mix_down(channels, path)
            yield mono if rate == sample_rate else soxr.resample(mono, rate, sample_rate)


def mix_down(channels: np.ndarray, source: object) -> np.ndarray:
    """(samples, channels) in int16 or float32 -> their mean in float32, with any inverted channel put right."""
    is_whole = channels.dtype == np.int16
    if not (is_whole or np.isfinite(channels).all()):
        raise UserError(f"{source} holds samples that are NaN or infinite")
    mono = channels[:, 0].astype(np.float32)
    inverted = inverted_channels(channels)
    for index in range(1, channels.shape[1]):  # NumPy's mean over a short last axis is several times slower than this
        (np.subtract if index in inverted else np.add)(mono, channels[:, index], out=mono)
    mono /= channels.shape[1] * (2**15 if is_whole else 1)
    return mono
