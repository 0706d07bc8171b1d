"""Decoding audio files to mono waveforms."""

import math
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import soundfile
import soxr

from mtl_sed.errors import UserError
from mtl_sed.labels import Clip

LONGEST_CLIP = 1.5  # times clip_seconds: a little excess is cut off, and more is refused
# libsndfile reads what is left of a truncated WAV file, and only mentions the loss in its log.
SHORT_DATA = re.compile(r"^ ?(?:data|SSND) : (\d+) \(should be (\d+)\)", re.MULTILINE)
UNKNOWN_SIZE = 0x7FFF0000  # a header that was written to a pipe claims this or more
NO_MP3_FRAMES = 7  # libsndfile words this error as "File does not exist"


@contextmanager
def opened(path: Path, decoder: type[soundfile.SoundFile] = soundfile.SoundFile) -> Iterator[soundfile.SoundFile]:
    if path.suffix.lower() == ".raw":
        raise UserError(f"{path} cannot be read as audio: it has no header that gives its rate")
    try:
        with decoder(os.fsencode(path)) as file:  # as text, a name that is not UTF-8 fails
            if file.frames == 0:
                raise UserError(f"{path} holds no audio")
            if (sizes := SHORT_DATA.search(file.extra_info)) and int(sizes[2]) < int(sizes[1]) < UNKNOWN_SIZE:
                raise UserError(f"{path} is cut short: it holds {sizes[2]} of its {sizes[1]} bytes of audio")
            yield file
    except soundfile.LibsndfileError as error:
        reason = "Format not recognised." if error.code == NO_MP3_FRAMES and path.is_file() else error.error_string
        raise UserError(f"{path} cannot be read as audio: {reason}") from None


def audio_seconds(path: Path) -> float:
    with opened(path) as file:
        return file.frames / file.samplerate


def usable_seconds(clip: Clip, clip_seconds: float) -> float:
    """The clip's length, from its file's header."""
    seconds = min(audio_seconds(clip.audio), clip.end or math.inf) - clip.start
    if seconds > (limit := LONGEST_CLIP * clip_seconds):
        raise UserError(f"{clip.audio} lasts {seconds:.1f} s, and a clip may last {limit:g} s at most")
    return seconds


def read_mono(path: Path, sample_rate: int, start: float = 0.0, seconds: float | None = None) -> np.ndarray:
    """The mean of the channels from `start` on, resampled, in float32."""
    with opened(path) as file:
        rate = file.samplerate
        file.seek(round(start * rate))
        channels = file.read(-1 if seconds is None else round(seconds * rate), dtype="float32", always_2d=True)
    mono = mix_down(channels, path)
    return mono if rate == sample_rate else soxr.resample(mono, rate, sample_rate)


def mix_down(channels: np.ndarray, source: object) -> np.ndarray:
    """(samples, channels) in float32 -> their mean."""
    if not np.isfinite(channels).all():
        raise UserError(f"{source} holds samples that are NaN or infinite")
    # NumPy's mean over a short last axis is several times slower than this.
    return sum(channels.T[1:], channels[:, 0]) / np.float32(channels.shape[1])
