"""What an open audio file offers, whichever library decodes it."""

import logging
from pathlib import Path
from typing import Protocol

import numpy as np

from mtl_sed.core.errors import UserError

LONGEST_HOURS = 24

log = logging.getLogger(__name__)
_warned: set[tuple[Path, str]] = set()


class AudioFile(Protocol):
    @property
    def samplerate(self) -> int: ...

    @property
    def channels(self) -> int: ...

    @property
    def frames(self) -> int:
        """The number of frames that the file should hold. Finding it may require decoding the file."""

    @property
    def expected_frames(self) -> int:
        """The same as `frames`, or 0 if finding that would require decoding the file."""

    def go_to(self, position: int) -> None: ...

    def read_frames(self, frames: int) -> np.ndarray:
        """Read (frames, channels) in int16 or float32, with fewer frames only at the file's end."""


def require_bearable_length(source: object, seconds: float) -> None:
    if seconds > 3600 * LONGEST_HOURS:
        raise UserError(f"{source} lasts more than {LONGEST_HOURS} hours; split it, or encode it again if it does not")


def warn_once(path: Path, problem: str, *details: object) -> None:
    """Warn once for each file and problem. A run opens a file many times, and a problem may recur within it."""
    if (key := (path.absolute(), problem)) not in _warned:
        _warned.add(key)
        log.warning(f"%s {problem}", path, *details)
