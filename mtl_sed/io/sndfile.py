"""Reading with libsndfile, and finding the files of which it would read only a part."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from io import FileIO
from pathlib import Path

import numpy as np
import soundfile

from mtl_sed.core.errors import UserError
from mtl_sed.io.audio_file import warn_once
from mtl_sed.io.files import fingerprint

UNKNOWN_FRAMES = 2**63 - 1  # what libsndfile gives as the length of a FLAC file that was written to a pipe
UNKNOWN_SIZE = 0x7FFF0000  # a 32-bit header that was written to a pipe claims this or more
# libsndfile reads what is left of a truncated file, and only its log has the size that the header states.
STATED_SIZE = re.compile(r"^ *(?:data|SSND|Data [Ss]ize) *: (\d+)", re.MULTILINE)
LARGEST_HEADER = 4096  # the most header bytes that a recorder may count into the size of its audio
MALFORMED = 3  # the code of libsndfile's error for a CAF file of the wrong size, among others
# libsndfile's error for a WAV file with two headers, of which FFmpeg would read only the first.
SECOND_HEADER = "No 'RIFF' chunk marker"
WAV_FORMATS = {"WAV", "WAVEX", "RF64"}
SAMPLE_BYTES = {"PCM_U8": 1, "ULAW": 1, "ALAW": 1, "PCM_16": 2, "PCM_24": 3, "PCM_32": 4, "FLOAT": 4, "DOUBLE": 8}
TAG = re.compile(rb"\0?(?:ID3|TAG|APETAGEX|LYRICSBEGIN)")
CHUNK = re.compile(rb"\0?[\w ]{4}(?P<size>.{4})", re.DOTALL)
MOST_PADDING = 2**18  # bytes of zeros, with which a recorder fills its last block
MOST_JUNK = 512  # bytes
LARGEST_OGG_PAGE = 65307
OGG_PAGE = re.compile(rb"OggS\0(?P<flags>[\0-\7]).{8}(?P<stream>.{4})", re.DOTALL)
END_OF_STREAM = 4
MOST_PAGE_FRAMES = 2**18  # 255 packets of Vorbis's usual long blocks
SHORT_SEEK = 3  # seconds


class Sndfile(soundfile.SoundFile):
    def __init__(self, path: Path, raw: FileIO) -> None:
        """Open a duplicate of `raw`'s descriptor. They share a position, so `raw` shows how far libsndfile has read."""
        super().__init__(os.dup(raw.fileno()))
        self._path, self._raw, self._position = path, raw, 0

    @property
    def expected_frames(self) -> int:
        return self.frames

    def seekable(self) -> bool:
        """Return False, or soundfile would seek after each read, which garbles the next frames of an MP3."""
        return False

    def go_to(self, position: int) -> None:
        if self.subtype != "VORBIS":
            self._position = self.seek(position)
            return
        # In Vorbis, libsndfile misplaces a short seek forward, and one into the last page. Decoding goes there exactly.
        landing = max(0, min(position, self.frames - MOST_PAGE_FRAMES))
        if position < self._position or landing > self._position + SHORT_SEEK * self.samplerate:
            self._position = self.seek(landing)
        self.read_frames(min(position, self.frames) - self._position)

    def read_frames(self, frames: int) -> np.ndarray:
        """Read (frames, channels). 16-bit audio stays int16: libsndfile converts ten times as slowly as it reads."""
        block = self.read(frames, "int16" if self.subtype == "PCM_16" else "float32", always_2d=True)
        self._position += len(block)
        return block

    def sees_all(self) -> bool:
        """Return whether libsndfile would read to the file's end, and raise if it is cut short. Call before reading."""
        if self.frames == UNKNOWN_FRAMES:
            return False
        if self.format == "MP3":
            return _mp3_has_its_length(self._path.absolute(), fingerprint(self._path))
        size, start = os.fstat(self._raw.fileno()).st_size, self._raw.tell()
        if self.format == "OGG":
            return self._is_one_ogg_stream(size)
        stated, held = int(found[1]) if (found := STATED_SIZE.search(self.extra_info)) else 0, size - start
        if stated > min(size, held + LARGEST_HEADER) and (stated < UNKNOWN_SIZE or self.format == "RF64"):
            raise UserError(f"{self._path} is cut short: it holds {held} of its {stated} bytes of audio")
        if self.format in WAV_FORMATS and (self.subtype in SAMPLE_BYTES or self.frames == 0):
            seen = self.frames * self.channels * SAMPLE_BYTES.get(self.subtype, 0)
            return not self._audio_follows(start + max(stated, seen), size)
        return True

    def _audio_follows(self, end: int, size: int) -> bool:
        """Return whether more audio follows the `end` that the header states.

        A recorder that lost power leaves a size that is 0 or out of date, and past 4 GB the size overflows.
        """
        if size - end <= MOST_JUNK:
            return False
        rest = os.pread(self._raw.fileno(), MOST_PADDING + 1, end)
        if (chunk := CHUNK.match(rest)) and int.from_bytes(chunk["size"], "little") <= size - end:
            return False
        is_padding = self.frames > 0 and len(rest) <= MOST_PADDING and not rest.strip(b"\0")
        return not (is_padding or TAG.match(rest))

    def _is_one_ogg_stream(self, size: int) -> bool:
        """Return whether the file's first and last pages are of one Ogg stream, and raise if it is cut short.

        A stream that stops after a whole page was merely never closed. One that stops inside a page has been cut.
        """
        if not (first := OGG_PAGE.match(os.pread(self._raw.fileno(), 27, 0))):
            return True
        end = os.pread(self._raw.fileno(), LARGEST_OGG_PAGE, max(0, size - LARGEST_OGG_PAGE))
        last = [first, *OGG_PAGE.finditer(end)][-1]
        if not last["flags"][0] & END_OF_STREAM and "Junk after the last page" in self.extra_info:
            raise UserError(f"{self._path} is cut short: it stops in the middle of its stream")
        return last["stream"] == first["stream"]


@contextmanager
def opened_by_libsndfile(path: Path) -> Iterator[Sndfile | None]:
    """Open a file with libsndfile, or yield None if libsndfile does not know its format."""
    with FileIO(path) as raw:
        try:
            file = Sndfile(path, raw)
        except soundfile.LibsndfileError as error:
            if SECOND_HEADER in error.error_string:
                raise UserError(f"{path} holds more than its header says, as joined files do; split it") from None
            if error.code == MALFORMED:
                warn_once(path, "has a header that does not fit its content, so it may be cut short.")
            file = None
        if file is None:
            yield None
            return
        try:
            with file:
                yield file
        except soundfile.LibsndfileError:
            raise UserError(f"{path} is cut short or damaged: it cannot be decoded to its end") from None


@cache
def _mp3_has_its_length(path: Path, version: object) -> bool:
    """Return whether the MP3 really ends at the length that libsndfile gives, where libsndfile stops reading.

    That length may be a guess from the first frame's bit rate, or that of a joined file's first part. Checking it takes
    a scan, which is done once for each `version` of the file.
    """
    with FileIO(path) as raw, Sndfile(path, raw) as file:
        try:
            file.go_to(file.frames - 1)
            reaches_it = len(file.read_frames(1)) == 1
        except soundfile.LibsndfileError:
            return False
        rest = raw.read(MOST_PADDING).lstrip(b"\0")
    # Only an APE tag may be long, as it can hold a picture. Much data after another tag may be a joined file's next
    # part.
    is_tag = rest.startswith(b"APETAGEX") or (len(rest) <= LARGEST_HEADER and TAG.match(rest) is not None)
    return reaches_it and (is_tag or not rest)
