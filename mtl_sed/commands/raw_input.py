"""Reading samples from standard input. This imports no network, so the pipe is ready before the model loads."""

import fcntl
import logging
import sys
from collections.abc import Iterator
from contextlib import suppress

import numpy as np

from mtl_sed.core.errors import UserError

log = logging.getLogger(__name__)

PIPE_BYTES = 2**20  # the most that Linux allows without privileges
FILE_SIGNATURES = (b"RIFF", b"RF64", b"fLaC", b"OggS", b"ID3\3", b"ID3\4")
EXAMPLE = "ffmpeg -i INPUT -f s16le -ac 1 -ar 16000 - | mtl-sed detect RUN - --rate 16000"


def raw_samples() -> Iterator[np.ndarray]:
    """Return an iterator over chunks of 16-bit samples, which yields them as soon as they arrive."""
    if sys.stdin is None or sys.stdin.isatty():
        raise UserError(f"- reads samples from a pipe, as in: {EXAMPLE}")
    with suppress(AttributeError, OSError):  # A recorder drops audio if the pipe fills, by default in 2 s.
        fcntl.fcntl(sys.stdin, fcntl.F_SETPIPE_SZ, PIPE_BYTES)
    return _chunks()


def _chunks() -> Iterator[np.ndarray]:
    if (data := sys.stdin.buffer.read(4)) in FILE_SIGNATURES:
        raise UserError(f"standard input holds an audio file, and - takes bare samples, as in: {EXAMPLE}")
    if len(data) < 2:
        raise UserError("standard input holds no audio")
    while True:
        yield np.frombuffer(data, "<i2", len(data) // 2)
        odd = data[len(data) // 2 * 2 :]
        if not (more := sys.stdin.buffer.read1(PIPE_BYTES)):  # type: ignore[union-attr]
            break
        data = odd + more
    if odd:
        log.warning("Standard input ends in the middle of a sample. Is it 16-bit audio?")
