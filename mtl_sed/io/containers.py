"""Opening an audio file with the library that reads all of it."""

import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from mtl_sed.core.errors import UserError
from mtl_sed.io.audio_file import AudioFile, require_bearable_length
from mtl_sed.io.channels import OneChannel
from mtl_sed.io.sndfile import WAV_FORMATS, opened_by_libsndfile


@contextmanager
def opened(path: Path, channel: int | None = None) -> Iterator[AudioFile]:
    """Open an audio file with all of its channels, or with only the given one."""
    with _opened_whole(path) as file:
        yield file if channel is None else OneChannel(file, channel, path)


@contextmanager
def _opened_whole(path: Path) -> Iterator[AudioFile]:
    """Open a file with libsndfile or else FFmpeg. libsndfile opens faster, and decodes blocks without the GIL."""
    _require_file(path)
    with opened_by_libsndfile(path) as file:
        if file is not None and file.sees_all():
            if file.frames == 0:
                raise UserError(f"{path} holds no audio")
            require_bearable_length(path, file.frames / file.samplerate)
            yield file
            return
        is_unsized_wav = file is not None and file.format in WAV_FORMATS
    try:
        from mtl_sed.io.ffmpeg import opened_by_ffmpeg  # PyAV takes long to import, and most audio does not need it.
    except ImportError as error:
        raise UserError(f"{path} cannot be read without PyAV ({error}); run `pip install av`") from None
    with opened_by_ffmpeg(path, is_unsized_wav) as other:
        yield other


def _require_file(path: Path) -> None:
    """Refuse anything but a readable regular file. Opening a FIFO would wait for ever."""
    try:
        mode = path.stat().st_mode
    except FileNotFoundError:
        link = f" is a link to {path.readlink()}, which" if path.is_symlink() else ""
        raise UserError(f"{path}{link} does not exist") from None
    except OSError as error:
        raise UserError(f"{path} cannot be read: {error.strerror}") from None
    if not os.access(path, os.R_OK):
        raise UserError(f"{path} cannot be read: Permission denied")
    if not stat.S_ISREG(mode):
        raise UserError(f"{path} is not a file")
