"""Audio files as mono blocks of bounded size."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import count, takewhile
from pathlib import Path

import numpy as np
import soxr

from mtl_sed.core.errors import UserError
from mtl_sed.io.audio import mix_down
from mtl_sed.io.audio_file import require_bearable_length
from mtl_sed.io.channels import OneChannel
from mtl_sed.io.containers import opened

BLOCK_SECONDS = 20
BLOCK_SAMPLES = 2**21  # over all channels


@dataclass
class Stream:
    name: str
    rate: float
    expected_frames: int  # 0 if the header does not say
    blocks: Iterator[np.ndarray]  # (frames, channels) in float32
    frames_read: int = 0

    @property
    def seconds(self) -> float:
        """The seconds read so far, or the expected length if that is more."""
        return max(self.frames_read, self.expected_frames) / self.rate

    def mono(self, sample_rate: int) -> Iterator[np.ndarray]:
        """Yield the samples that `read_mono` gives, a block at a time."""
        resampler = None if self.rate == sample_rate else soxr.ResampleStream(self.rate, sample_rate, 1)
        require_bearable_length(self.name, self.seconds)
        for block in self.blocks:
            self.frames_read += len(block)
            require_bearable_length(self.name, self.seconds)
            mono = mix_down(block, self.name)
            yield resampler.resample_chunk(mono) if resampler else mono
        if self.frames_read == 0:
            raise UserError(f"{self.name} holds no audio")
        if self.frames_read < self.expected_frames:
            found = self.frames_read / self.rate
            raise UserError(f"{self.name} is cut short or damaged: it holds {found:.2f} of its {self.seconds:.2f} s")
        if resampler:
            yield resampler.resample_chunk(np.empty(0, np.float32), last=True)


@contextmanager
def file_stream(path: Path, channel: int | None = None) -> Iterator[Stream]:
    # A thread decodes the next block while the caller works on the current one.
    with opened(path) as whole, ThreadPoolExecutor(1) as reader:
        file = whole if channel is None else OneChannel(whole, channel, path)
        size = block_frames(whole.samplerate, whole.channels)  # All channels are decoded.

        def blocks() -> Iterator[np.ndarray]:
            if 0 < file.expected_frames <= size:  # One block is not worth starting a thread.
                yield from takewhile(len, (file.read_frames(size) for _ in count()))
                return
            ahead = reader.submit(file.read_frames, size)
            while len(block := ahead.result()):
                ahead = reader.submit(file.read_frames, size)
                yield block

        yield Stream(str(path), file.samplerate, file.expected_frames, blocks())


def block_frames(rate: float, channels: int) -> int:
    return max(1, min(round(BLOCK_SECONDS * rate), BLOCK_SAMPLES // channels))
