"""Reading any stretch of a file that FFmpeg decodes, to the sample."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator
from contextlib import closing, contextmanager
from itertools import chain
from pathlib import Path
from typing import BinaryIO, NamedTuple

import av
import numpy as np

from mtl_sed.core.errors import UserError
from mtl_sed.io.ffmpeg_track import Decoded, Place, Track, nameless
from mtl_sed.io.files import fingerprint

FLOATS = "fltp"  # FFmpeg's name for planar float32, which stores one channel after another
RUN_UP = 1.0  # seconds that are decoded and dropped after a seek, since a frame depends on those before it
MARK_SECONDS = 4  # between the frames whose positions are remembered for seeking
SKIPPED_BYTES = "skip_initial_bytes"
UNSIZED_WAV = {"ignore_length": "1"}  # reads past a stated size that is wrong


class Mark(NamedTuple):
    place: Place
    time: float
    byte: int | None


class Survey(NamedTuple):
    frames: int
    marks: list[Mark]


_surveys: dict[tuple[Path, object], Survey] = {}  # for each version of a file, since a run opens it many times


class FfmpegFile:
    def __init__(self, path: Path, raw: BinaryIO, options: dict[str, str]) -> None:
        self._path, self._raw, self._options = path, raw, options
        self._position = 0
        self._converters: dict[tuple[str, str], av.AudioResampler] = defaultdict(lambda: av.AudioResampler(FLOATS))
        self._open()

    def _open(self) -> None:
        self._track = Track(self._path, self._raw, self._options)
        frames = self._track.decoded()
        if (first := next(frames, None)) is None:
            raise UserError(f"{self._path} holds no audio")
        if first.byte and self._track.may_have_missed_its_header and SKIPPED_BYTES not in self._options:
            self._options = self._options | {SKIPPED_BYTES: str(first.byte)}
            self._reopen()
            return
        # A header may give another rate and other channels than the decoder does, as with HE-AAC.
        self.samplerate, self.channels = first.frame.rate, first.frame.layout.nb_channels
        self._start, self._counts_samples = self._track.start(first), self._track.counts_samples()
        self._continue_from(self._start, chain([first], frames))

    def _reopen(self) -> None:
        """Go back to the start by reopening the file, since only a new decoder is sure to drop the encoder's delay."""
        self.close()
        self._open()

    def _continue_from(self, place: Place, frames: Iterator[Decoded]) -> None:
        self._placed = self._track.placed(frames, place, self.samplerate)
        self._held: tuple[int, np.ndarray] | None = None  # a frame that is not used up, with its position

    def close(self) -> None:
        self._track.close()

    @property
    def frames(self) -> int:
        return self._survey().frames

    @property
    def expected_frames(self) -> int:
        return self.frames if self._counts_samples else 0

    def go_to(self, position: int) -> None:
        """Move to a sample. A short move forward needs no seek, since reading drops whatever lies before it."""
        if not 0 <= position - self._position <= MARK_SECONDS * self.samplerate:
            self._jump_before(position)
        self._position = position

    def read_frames(self, frames: int) -> np.ndarray:
        block, filled = np.zeros((self.channels, max(0, frames)), np.float32), 0
        while filled < frames and (held := self._held or self._next_samples()):
            first, samples = held[0] - self._position, held[1]
            end = first + samples.shape[1]
            if end > 0 and first < frames:
                block[:, max(0, first) : end] = samples[:, max(0, -first) : frames - first]
            filled, self._held = min(max(0, end), frames), held if end > frames else None
        self._position += filled
        return block[:, :filled].T

    def _next_samples(self) -> tuple[int, np.ndarray] | None:
        """Return the next frame's position and its (channels, samples) at a full scale of 1, or None at the end."""
        for (position, _), each in self._placed:
            frame = self._checked(each.frame)
            if (form := frame.format.name) != FLOATS:
                (frame,) = self._converters[form, frame.layout.name].resample(frame)
            return position, frame.to_ndarray()
        return None

    def _checked(self, frame: av.AudioFrame) -> av.AudioFrame:
        if (frame.rate, frame.layout.nb_channels) != (self.samplerate, self.channels):
            raise UserError(f"{self._path} changes its rate or its channels, as joined or damaged files do; split it")
        return frame

    def _jump_before(self, position: int) -> None:
        """Seek to a frame before `position` whose exact place is known, or else to the start of the file."""
        latest = position - round(RUN_UP * self.samplerate)
        find = self._by_timestamp if self._counts_samples else self._by_mark
        if latest > self._start.position + RUN_UP * self.samplerate and (found := find(latest)):
            self._continue_from(*found)
        else:
            self._reopen()

    def _by_timestamp(self, latest: int) -> tuple[Place, Iterator[Decoded]] | None:
        origin, frames = self._start.origin, self._track.decoded()
        if self._track.seek(origin + latest / self.samplerate) and (first := next(frames, None)) and first.time:
            position = round((first.time - origin) * self.samplerate)
            if position <= latest + first.frame.samples:
                return Place(position, origin), chain([first], frames)
        return None

    def _by_mark(self, latest: int) -> tuple[Place, Iterator[Decoded]] | None:
        marks, frames = self._survey().marks, self._track.decoded()
        count = bisect_right(marks, latest, key=lambda mark: mark.place.position)
        if count and self._track.seek((mark := marks[count - 1]).time - RUN_UP):
            for each in frames:
                if (each.time, each.byte) == (mark.time, mark.byte):
                    return mark.place, chain([each], frames)
                if each.time is None or each.time > mark.time:
                    break
        return None

    def _survey(self) -> Survey:
        if (key := (self._path.absolute(), fingerprint(self._path))) not in _surveys:
            with nameless(self._path) as raw, closing(FfmpegFile(self._path, raw, self._options)) as file:
                _surveys[key] = file._surveyed()
        return _surveys[key]

    def _surveyed(self) -> Survey:
        """Find the file's length, and marks to seek to. If timestamps count samples, only the end is decoded."""
        if self._counts_samples:
            time = self._track.time_near_end()
            self._jump_before(round((time - self._start.origin) * self.samplerate) if time else 0)
        end, marks, next_mark = 0, [], MARK_SECONDS * self.samplerate
        for place, each in self._placed:
            end = place.position + self._checked(each.frame).samples
            if place.position >= next_mark and each.time is not None:
                marks.append(Mark(place, each.time, each.byte))
                next_mark = place.position + MARK_SECONDS * self.samplerate
        return Survey(end, marks)


@contextmanager
def opened_by_ffmpeg(path: Path, is_unsized_wav: bool) -> Iterator[FfmpegFile]:
    try:
        with nameless(path) as raw, closing(FfmpegFile(path, raw, UNSIZED_WAV if is_unsized_wav else {})) as file:
            yield file
    except av.FFmpegError as error:
        reason = f"its format is unknown, or it is damaged or unfinished (FFmpeg: {error.strerror})"
        raise UserError(f"{path} cannot be read as audio: {reason}") from None
