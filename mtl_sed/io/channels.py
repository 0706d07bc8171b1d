"""One channel of an audio file, in place of all. Channels count from 1, as in audio editors."""

from pathlib import Path

import numpy as np

from mtl_sed.core.errors import UserError
from mtl_sed.io.audio_file import AudioFile


def heard_channels(block: np.ndarray, channel: int | None, name: str) -> np.ndarray:
    """Pick a model's channel from (frames, channels). With no `channel`, or with mono audio, return the whole block."""
    return block if channel is None or block.shape[1] == 1 else block[:, _column(channel, block.shape[1], name)]


def _column(channel: int, channels: int, name: str) -> slice:
    if not 1 <= channel <= channels:
        has = "only channel 1" if channels == 1 else f"the channels 1 to {channels}"
        raise UserError(f"{name} has {has}, and no channel {channel}")
    return slice(channel - 1, channel)


class OneChannel:
    """An `AudioFile` that has only this channel of another."""

    channels = 1

    def __init__(self, file: AudioFile, channel: int, path: Path) -> None:
        self._file, self._column = file, _column(channel, file.channels, str(path))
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
