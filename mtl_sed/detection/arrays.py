"""Arrays and tensors as streams of audio."""

import numbers
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from torch import Tensor

from mtl_sed.core.errors import UserError
from mtl_sed.io.streams import Stream, block_frames

LOUDEST_FLOAT = 100  # 40 dB over full scale


@contextmanager
def array_stream(audio: Any, sample_rate: float | None) -> Iterator[Stream]:
    rate = checked_rate(sample_rate, "an array")
    if not isinstance(audio, np.ndarray | Tensor):
        raise UserError(f"audio is a path, an array or a tensor, not a {type(audio).__name__}; see also detect_files")
    if (frames := as_frames(audio)).size == 0:
        raise UserError("an empty array is not audio")
    size = block_frames(rate, frames.shape[1])
    blocks = (in_full_scale(frames[first : first + size]) for first in range(0, len(frames), size))
    yield Stream("the array", rate, len(frames), blocks)


def checked_rate(sample_rate: object, owner: str) -> float:
    if not isinstance(sample_rate, numbers.Real) or not 1 <= (rate := float(sample_rate)) < 2**31:
        raise UserError(f"{owner} needs its sample_rate, a number of hertz, and not {sample_rate!r}")
    return rate


def as_frames(audio: np.ndarray | Tensor, channels: int | None = None) -> np.ndarray:
    """Return the audio as (frames, channels). The longer axis is taken as time, unless `channels` is known."""
    if isinstance(audio, Tensor):
        audio = (audio.float() if audio.is_floating_point() else audio).numpy(force=True)
    if audio.ndim not in (1, 2):
        raise UserError(f"an array of shape {audio.shape} is not audio: give samples, with or without a channel axis")
    if audio.dtype.kind not in "fiu" or (audio.dtype.kind != "f" and audio.itemsize > 4):
        raise UserError(f"an array of {audio.dtype} has no full scale: give floats, or integers of up to 32 bits")
    if audio.ndim == 1:
        return audio[:, None]
    return audio if audio.shape[1] == (channels or min(audio.shape)) else audio.T


def in_full_scale(block: np.ndarray) -> np.ndarray:
    if block.dtype.kind != "f":
        return block.astype(np.float32) / 2 ** (8 * block.itemsize - 1) - np.float32(block.dtype.kind == "u")
    if LOUDEST_FLOAT < (peak := np.abs(block).max()) < np.inf:
        raise UserError(f"the array reaches {peak:g}, and floats have a full scale of 1; scale it, or give integers")
    return block.astype(np.float32, copy=False)
