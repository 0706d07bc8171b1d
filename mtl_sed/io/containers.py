"""Opening audio files, with care for the cases where libsndfile would lose audio without a word."""

import io
import mmap
import os
import re
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path

import soundfile

from mtl_sed.core.errors import UserError
from mtl_sed.io.files import fingerprint

LONGEST_HOURS = 24
UNKNOWN_FRAMES = 2**63 - 1  # the length of a FLAC file that was written to a pipe
COUNTING_FRAMES = 2**16  # decoded at a time, to find that length
# libsndfile reads what is left of a truncated WAV file, and only mentions the loss in its log.
SHORT_DATA = re.compile(r"^ ?(?:data|SSND) : (\d+) \(should be (\d+)\)", re.MULTILINE)
UNKNOWN_SIZE = 0x7FFF0000  # a header that was written to a pipe claims this or more
NO_MP3_FRAMES = 7  # libsndfile words this error as "File does not exist"
LARGEST_OGG_PAGE = 65307
OGG_PAGE = re.compile(rb"OggS\0(?P<flags>[\0-\7]).{8}(?P<stream>.{4})", re.DOTALL)
END_OF_STREAM = 4
MP3_SYNC = re.compile(rb"\xff[\xe2-\xe7\xf2-\xf7\xfa-\xfd][^\xf0-\xff]")
SAMPLE_BYTES = {"PCM_U8": 1, "PCM_16": 2, "PCM_24": 3, "PCM_32": 4, "FLOAT": 4, "DOUBLE": 8}
# Tags may follow the audio's stated end. More than this is more audio.
MP3_TRAILER_BYTES = 2**12
WAV_TRAILER_BYTES = 2**18


class _Sequential(soundfile.SoundFile):
    def seekable(self) -> bool:
        """Otherwise soundfile seeks after each read, which garbles the next frames of an MP3."""
        return False


class _UnsizedMp3(io.FileIO):
    """An MP3 from its first frame on, and with its size hidden.

    Given a size and no length header, the decoder guesses the length from the first frame's bit rate, and libsndfile
    stops there, which can be a fifth of the way in. Without a size it counts the frames.
    """

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self._start = 0
        while (header := self.read(10)).startswith(b"ID3"):
            self._start += 10 + sum(byte << 7 * place for place, byte in enumerate(reversed(header[6:])))
            self.seek(0)
        self.seek(0)
        if first_frame := MP3_SYNC.search(self.read(2**16)):
            self._start += first_frame.start()
        self.seek(0)

    def seek(self, offset: int, whence: int = os.SEEK_SET, /) -> int:
        origin = {os.SEEK_SET: 0, os.SEEK_CUR: self.tell(), os.SEEK_END: -offset}[whence]
        return super().seek(self._start + origin + offset) - self._start

    def tell(self) -> int:
        return super().tell() - self._start


@contextmanager
def opened(path: Path, to_its_end: bool = False) -> Iterator[soundfile.SoundFile]:
    """Its `frames` are all that the file should hold.

    Reading `to_its_end` shows whether more follows in an MP3, and needs no length: `frames` may be UNKNOWN_FRAMES.
    """
    _require_file(path)
    with _opened(path) as file:
        if file.format != "MP3":
            _check_container(path, file)
            require_bearable_length(path, stated_frames(file) / file.samplerate)
            if file.format == "FLAC" and file.frames == UNKNOWN_FRAMES and not to_its_end:
                with _with_its_length(path) as completed:
                    yield completed
            else:
                yield file
            return
        with _UnsizedMp3(path) as unsized, _Sequential(unsized) as counted:
            require_bearable_length(path, stated_frames(counted) / counted.samplerate)
            yield counted
            rest = unsized.read(2**20).strip(b"\0")
        if to_its_end and len(rest) > MP3_TRAILER_BYTES and b"APETAGEX" not in rest[:256]:
            raise _understated(path)


def stated_frames(file: soundfile.SoundFile) -> int:
    """0 if the header does not say."""
    return 0 if file.frames == UNKNOWN_FRAMES else file.frames


def require_bearable_length(source: object, seconds: float) -> None:
    if seconds > 3600 * LONGEST_HOURS:
        raise UserError(f"{source} lasts more than {LONGEST_HOURS} hours; split it, or encode it again if it does not")


@contextmanager
def _with_its_length(path: Path) -> Iterator[soundfile.SoundFile]:
    """A FLAC file with the length filled into a private view of its header. Without one, some seeks fail."""
    frames = _counted_frames(path.absolute(), fingerprint(path))
    with path.open("rb") as raw, mmap.mmap(raw.fileno(), 0, access=mmap.ACCESS_COPY) as view:
        end = view.find(b"fLaC") + 26  # the length is the 36 bits before this byte, which are 0
        view[end - 5 : end] = (int.from_bytes(view[end - 5 : end]) | frames).to_bytes(5)
        with _Sequential(view) as file:
            yield file


@cache
def _counted_frames(path: Path, version: object) -> int:
    """A run opens a file many times, and each `version` of it is decoded for its length once."""
    frames = 0
    with _opened(path) as file:
        while count := len(file.read(COUNTING_FRAMES, "int16")):
            frames += count
            require_bearable_length(path, frames / file.samplerate)
    if frames == 0:
        raise UserError(f"{path} holds no audio")
    return frames


def _require_file(path: Path) -> None:
    """Opening a FIFO would wait for ever, and libsndfile calls the other cases "System error"."""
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


@contextmanager
def _opened(path: Path) -> Iterator[soundfile.SoundFile]:
    if path.suffix.lower() == ".raw":
        raise UserError(f"{path} cannot be read as audio: it has no header that gives its rate")
    try:
        with _Sequential(os.fsencode(path)) as file:  # as text, a name that is not UTF-8 fails
            if file.frames == 0:
                raise UserError(f"{path} holds no audio")
            if (sizes := SHORT_DATA.search(file.extra_info)) and int(sizes[2]) < int(sizes[1]) < UNKNOWN_SIZE:
                raise UserError(f"{path} is cut short: it holds {sizes[2]} of its {sizes[1]} bytes of audio")
            yield file
    except soundfile.LibsndfileError as error:
        reason = "Format not recognised." if error.code == NO_MP3_FRAMES and path.is_file() else error.error_string
        raise UserError(f"{path} cannot be read as audio: {reason}") from None


def _check_container(path: Path, file: soundfile.SoundFile) -> None:
    size = path.stat().st_size
    with path.open("rb") as raw:
        start = raw.read(27)
        raw.seek(max(0, size - LARGEST_OGG_PAGE))
        end = raw.read()
    if start.startswith(b"RIFF") and file.subtype in SAMPLE_BYTES:
        stated = max(int.from_bytes(start[4:8], "little"), file.frames * file.channels * SAMPLE_BYTES[file.subtype])
        if size > stated + WAV_TRAILER_BYTES:
            raise _understated(path)
    if file.format == "RF64" and "does not match value from 'ds64'" in file.extra_info:
        raise UserError(f"{path} is cut short: it holds less audio than its header says")
    if first := OGG_PAGE.match(start):
        last = [first, *OGG_PAGE.finditer(end)][-1]
        if last["stream"] != first["stream"]:
            raise _understated(path)
        if not last["flags"][0] & END_OF_STREAM:
            raise UserError(f"{path} is cut short: its stream has no end")


def _understated(path: Path) -> UserError:
    return UserError(f"{path} holds more than its header says, as joined or unclosed files do; encode it again")
