"""One audio track of a file that FFmpeg reads, as decoded frames and their places in time."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO, NamedTuple

import av

from mtl_sed.core.errors import UserError
from mtl_sed.io.audio_file import require_bearable_length, warn_once

# FFmpeg gets an open file with no name, and no protocol by which a playlist could open another file or an address.
CONFINED = {"protocol_whitelist": "none"}
COUNTED_FORMATS = {"mp3", "aac", "flac"}  # their timestamps are counts of samples
MP4 = "mov,mp4,m4a,3gp,3g2,mj2"
SLACK = 0.1  # seconds by which timestamps and stated lengths may be off, as in FFmpeg's own resampler
NEW_CLOCK = 10  # seconds: in a broadcast format, a longer jump means that the clock was reset, and is not a gap
INTERLEAVING = 10  # seconds by which one track may be stored ahead of another
FAR_FUTURE = 10**7  # seconds


class Place(NamedTuple):
    position: int  # in samples from the recording's start
    origin: float  # the time of that start on the track's clock


class Decoded(NamedTuple):
    frame: av.AudioFrame
    time: float | None  # on the track's clock
    byte: int | None  # where its packet lies in the file
    follows_damage: bool


class Track:
    def __init__(self, path: Path, raw: BinaryIO, options: dict[str, str]) -> None:
        raw.seek(0)
        self.path, self._container = path, av.open(raw, "r", container_options=CONFINED | options)
        self._stream = self._chosen_stream()
        self._tick = float(self._stream.time_base)
        self._ends_in_damage = False
        self._keep_only(self._stream)

    def close(self) -> None:
        self._container.close()

    def _chosen_stream(self) -> av.AudioStream:
        """Return the audio track that a player would start with."""
        if not (streams := self._container.streams.audio):
            raise UserError(f"{self.path} holds no audio track")
        if not (decodable := [stream for stream in streams if stream.cctx]):
            raise UserError(f"{self.path} cannot be read as audio: FFmpeg has no decoder for it")
        chosen = max(decodable, key=lambda stream: av.stream.Disposition.default in stream.disposition)
        if len(decodable) > 1:
            number = streams.index(chosen) + 1
            warn_once(self.path, "has %d audio tracks, and only number %d is read.", len(streams), number)
        return chosen

    def _keep_only(self, *kept: av.stream.Stream) -> None:
        """Make FFmpeg skip all other streams, without reading them where the format allows."""
        for stream in self._container.streams:
            stream.discard = av.stream.Discard.default if stream in kept else av.stream.Discard.all

    @property
    def _videos(self) -> list[av.VideoStream]:
        cover = av.stream.Disposition.attached_pic
        return [stream for stream in self._container.streams.video if cover not in stream.disposition]

    @property
    def _is_fragmented(self) -> bool:
        """Whether this is a fragmented MP4, which is readable wherever it stops and whose header counts no packets."""
        return self._container.format.name == MP4 and not self._stream.frames

    @property
    def may_have_missed_its_header(self) -> bool:
        """Whether FFmpeg may have missed an MP3's frame that states its delay and length, as it does after padding."""
        return self._container.format.name == "mp3" and not self._stream.start_time

    def start(self, first: Decoded) -> Place:
        """Return the first frame's place. As in a player, audio that starts after the video does not start at 0."""
        if first.time is None:
            return Place(0, 0.0)
        starts = [float(video.start_time * video.time_base) for video in self._videos if video.start_time is not None]
        origin = min([first.time, *starts])
        return Place(round((first.time - origin) * first.frame.rate), origin)

    def counts_samples(self) -> bool:
        """Return whether timestamps give frames' exact places. Some are rounded, or taken from a wall clock."""
        if self._container.format.name != MP4:
            return self._container.format.name in COUNTED_FORMATS
        if len(index := self._stream.index_entries) < 2 or self._is_fragmented:
            return False
        step, span = (index[entry].timestamp - index[0].timestamp for entry in (1, -1))
        return span == step * (len(index) - 1) and round(step * self._tick * self._stream.cctx.rate, 6).is_integer()

    def seek(self, time: float) -> bool:
        """Seek to a packet at or before `time`, and return whether that worked."""
        with suppress(av.FFmpegError):
            self._container.seek(round(time / self._tick), stream=self._stream)
            return True
        return False

    def time_near_end(self) -> float | None:
        if self.seek(FAR_FUTURE) and (packet := next(self._container.demux(self._stream), None)) is not None:
            return None if packet.pts is None else packet.pts * self._tick
        return None

    def decoded(self) -> Iterator[Decoded]:
        """Decode from the current position. FFmpeg drops the encoder's delay and padding, and what an edit removed."""
        is_damaged = False
        for packet in self._container.demux(self._stream):
            try:
                frames = packet.decode()
            except av.FFmpegError:
                is_damaged = True
                continue
            for frame in frames:
                yield Decoded(frame, None if frame.pts is None else frame.pts * self._tick, packet.pos, is_damaged)
                is_damaged = False
        self._ends_in_damage = is_damaged

    def placed(self, frames: Iterator[Decoded], place: Place, rate: int) -> Iterator[tuple[Place, Decoded]]:
        """Yield each frame with its place: straight after the previous frame, unless its timestamp shows a gap."""
        position, origin = place
        has_new_clocks = self._container.format.flags & av.format.Flags.ts_discont.value
        for each in frames:
            late = 0.0 if each.time is None else each.time - origin - position / rate
            if each.follows_damage and late > SLACK:
                raise UserError(f"{self.path} is damaged: {late:.2f} s cannot be decoded, from {position / rate:.2f} s")
            if late < -SLACK or (has_new_clocks and late > NEW_CLOCK):
                origin += late
            elif late > SLACK or (each.follows_damage and late > 0):
                warn_once(self.path, "lacks %.2f s at %.2f s. Such gaps are read as silence.", late, position / rate)
                position += round(late * rate)
            require_bearable_length(self.path, position / rate)
            yield Place(position, origin), each
            position += each.frame.samples
        self._check_end(position / rate, origin)

    def _check_end(self, seconds: float, origin: float) -> None:
        """Raise or warn if the audio ends before its stated length.

        Some formats count that length from the audio's start, and others from 0 on the track's clock.
        """
        form, stated = self._container.format.name, self._stated_seconds()
        is_short = seconds + max(0, origin) < stated - SLACK
        if is_short and form != MP4 and len(self._container.streams) > 1:  # The length may be another track's.
            is_short = self._end_of_any_track(origin + seconds) < stated - SLACK
        if is_short and not self._is_fragmented:
            raise UserError(f"{self.path} is cut short or damaged: it holds {seconds:.2f} of its {stated:.2f} s")
        # FFmpeg forgets the length of an ASF file that is smaller than its header says.
        if is_short or (not stated and (self._ends_in_damage or form == "asf")):
            warn_once(self.path, "breaks off at %.2f s, and is read up to there.", seconds)

    def _stated_seconds(self) -> float:
        """Return the length that the file states, or 0 if it states none."""
        container = self._container
        if container.format.name == "avi" and self._videos:  # FFmpeg shrinks its other lengths to fit what is left.
            return float(self._videos[0].frames * self._videos[0].time_base)
        if container.duration_estimation_method != "stream":
            return 0
        return self._stream.duration * self._tick if self._stream.duration else (container.duration or 0) / av.time_base

    def _end_of_any_track(self, own_end: float) -> float:
        self._keep_only(*self._container.streams)
        self.seek(max(0, own_end - INTERLEAVING))
        end = 0.0
        for packet in self._container.demux():
            if packet.pts is not None:
                end = max(end, float((packet.pts + (packet.duration or 0)) * packet.time_base))
        self._keep_only(self._stream)
        return end


def nameless(path: Path) -> BinaryIO:
    """Open a file so that FFmpeg cannot see its name, from which it would guess a headerless file's format and rate."""
    return os.fdopen(os.open(path, os.O_RDONLY), "rb", buffering=0)
