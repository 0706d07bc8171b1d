"""One channel of an audio file, in place of all. Channels count from 1, as in audio editors."""

from pathlib import Path

import numpy as np

from mtl_sed.core.errors import UserError
from mtl_sed.io.audio_file import AudioFile


class OneChannel:
    """An `AudioFile` that has only this channel of another."""

    channels = 1

    def __init__(self, file: AudioFile, channel: int, path: Path) -> None:
        if not 1 <= channel <= file.channels:
            has = "only channel 1" if file.channels == 1 else f"the channels 1 to {file.channels}"
            raise UserError(f"{path} has {has}, and no channel {channel}")
        self._file, self._column = file, slice(channel - 1, channel)
        self.samplerate = file.samplerate

    @property
    def frames(self) -> int:
        return self._file.frames

    @property
    def expected_frames(self) -> int:
        return self._file.expected_frames

    def go_to(self, position: int) -> None:
        self._file.go_to(position)

    def read_frames(self, frames: int) -> np.ndarray:
        return self._file.read_frames(frames)[:, self._column]
