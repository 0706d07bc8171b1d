"""Files and arrays as mono blocks of bounded size."""

import numbers
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import soundfile
import soxr
from torch import Tensor

from mtl_sed.audio import mix_down, read_frames
from mtl_sed.containers import opened
from mtl_sed.errors import UserError

LONGEST_HOURS = 24
BLOCK_SECONDS = 20
BLOCK_SAMPLES = 2**21  # over all channels
UNKNOWN_FRAMES = 2**63 - 1
LOUDEST_FLOAT = 100  # 40 dB over full scale


@dataclass
class Stream:
    name: str
    rate: float
    expected_frames: int  # 0 if the header does not say
    blocks: Iterator[np.ndarray]  # (frames, channels) in float32
    frames_read: int = 0

    @property
    def seconds(self) -> float:
        """What has been read, or what is expected if that is more."""
        return max(self.frames_read, self.expected_frames) / self.rate

    def mono(self, sample_rate: int) -> Iterator[np.ndarray]:
        """The samples that `read_mono` gives, a block at a time."""
        resampler = None if self.rate == sample_rate else soxr.ResampleStream(self.rate, sample_rate, 1)
        self._check_length()
        for block in self.blocks:
            self.frames_read += len(block)
            self._check_length()
            mono = mix_down(block, self.name)
            yield resampler.resample_chunk(mono) if resampler else mono
        if self.frames_read == 0:
            raise UserError(f"{self.name} holds no audio")
        if self.frames_read < self.expected_frames:
            found = self.frames_read / self.rate
            raise UserError(f"{self.name} is cut short or damaged: it holds {found:.2f} of its {self.seconds:.2f} s")
        if resampler:
            yield resampler.resample_chunk(np.empty(0, np.float32), last=True)

    def _check_length(self) -> None:
        if self.seconds > 3600 * LONGEST_HOURS:
            raise UserError(f"{self.name} lasts more than {LONGEST_HOURS} hours; split it")


@contextmanager
def file_stream(path: Path) -> Iterator[Stream]:
    # A thread decodes the next block meanwhile. It also keeps Ctrl-C out of the MP3 callbacks, which would swallow it.
    with opened(path, to_its_end=True) as file, ThreadPoolExecutor(1) as reader:
        size = _block_frames(file.samplerate, file.channels)

        def read() -> np.ndarray:
            try:
                return read_frames(file, size)
            except soundfile.LibsndfileError:
                raise UserError(f"{path} is cut short or damaged: it cannot be decoded to its end") from None

        def blocks() -> Iterator[np.ndarray]:
            ahead = reader.submit(read)
            while len(block := ahead.result()):
                ahead = reader.submit(read)
                yield block

        yield Stream(str(path), file.samplerate, 0 if file.frames == UNKNOWN_FRAMES else file.frames, blocks())


@contextmanager
def array_stream(audio: Any, sample_rate: float | None) -> Iterator[Stream]:
    """Of two axes, the longer one is time."""
    if not isinstance(sample_rate, numbers.Real) or not 1 <= (rate := float(sample_rate)) < 2**31:
        raise UserError(f"an array needs its sample_rate, a number of hertz, and not {sample_rate!r}")
    if isinstance(audio, Tensor):
        audio = (audio.float() if audio.is_floating_point() else audio).numpy(force=True)
    if not isinstance(audio, np.ndarray):
        raise UserError(f"audio is a path, an array or a tensor, not a {type(audio).__name__}; see also detect_files")
    if audio.ndim not in (1, 2) or audio.size == 0:
        raise UserError(f"an array of shape {audio.shape} is not audio: give samples, with or without a channel axis")
    if audio.dtype.kind not in "fiu" or (audio.dtype.kind != "f" and audio.itemsize > 4):
        raise UserError(f"an array of {audio.dtype} has no full scale: give floats, or integers of up to 32 bits")
    frames = np.atleast_2d(audio)
    frames = frames.T if len(frames) < frames.shape[1] else frames
    size = _block_frames(rate, frames.shape[1])
    blocks = (_in_full_scale(frames[first : first + size]) for first in range(0, len(frames), size))
    yield Stream("the array", rate, len(frames), blocks)


def _block_frames(rate: float, channels: int) -> int:
    return max(1, min(round(BLOCK_SECONDS * rate), BLOCK_SAMPLES // channels))


def _in_full_scale(block: np.ndarray) -> np.ndarray:
    if block.dtype.kind != "f":
        return block.astype(np.float32) / 2 ** (8 * block.itemsize - 1) - np.float32(block.dtype.kind == "u")
    if LOUDEST_FLOAT < (peak := np.abs(block).max()) < np.inf:
        raise UserError(f"the array reaches {peak:g}, and floats have a full scale of 1; scale it, or give integers")
    return block.astype(np.float32, copy=False)
