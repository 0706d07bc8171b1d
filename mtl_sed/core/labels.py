"""What is known about a piece of audio."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, NamedTuple, get_args

AUDIO_SUFFIXES = {  # including video files, whose audio track is read
    *("wav", "flac", "ogg", "opus", "mp3", "aif", "aiff"),
    *("aifc", "au", "bwf", "caf", "oga", "rf64", "snd", "sph", "w64", "wave"),
    *("3ga", "aac", "ac3", "amr", "ape", "awb", "dss", "eac3", "m4a", "m4b", "mka", "mp2", "tta", "weba", "wma", "wv"),
    *("3g2", "3gp", "3gpp", "asf", "avi", "flv", "m2ts", "m4v", "mkv", "mov", "mp4", "mpeg", "mpg", "mts", "mxf"),
    *("ogv", "ts", "webm", "wmv"),
}

LabelKind = Literal["strong", "weak", "unlabelled"]
LABEL_KINDS: tuple[LabelKind, ...] = get_args(LabelKind)
RARELY_OVERLAPPING = 0.1  # the `overlapping_share` up to which classes count as sounding one at a time
PRESENT_ABOVE = 0.5  # the probability at which MAESTRO's soft labels are made hard
LATEST_SECONDS = 1e12  # far beyond any clock, and still precise to a millisecond


class Event(NamedTuple):
    label: str
    onset: float
    offset: float


class SoftLabel(NamedTuple):
    label: str
    onset: float
    offset: float
    probability: float


class Unknown(NamedTuple):
    """A stretch in which some classes may sound without being marked. By default it has no end."""

    onset: float = 0.0
    offset: float = LATEST_SECONDS
    label: str | None = None  # None is every class, but for those that are `excepted`
    excepted: frozenset[str] = frozenset()

    def hides(self, label: str) -> bool:
        """Return whether this class is unknown in the stretch."""
        return label not in self.excepted if self.label is None else label == self.label

    def plain(self) -> tuple[float, float, str | None, list[str]]:
        """Return the fields as plain values, for a file or a digest."""
        return float(self.onset), float(self.offset), self.label, sorted(self.excepted)


@dataclass(frozen=True)
class Clip:
    """A span of an audio file and its labels. `None` is unknown, which is not the same as empty."""

    name: str
    audio: Path
    recording: str  # A recording's clips are in only one of training, validation and test.
    start: float = 0.0
    end: float | None = None  # None: the end of the file
    events: tuple[Event, ...] | None = None  # timed from `start`
    tags: frozenset[str] | None = None
    scene: str | None = None
    soft: tuple[SoftLabel, ...] = ()  # Where one overlaps an event, the target takes its probability instead of 1.
    unknown: tuple[Unknown, ...] = ()  # where a class that is not marked may still sound
    channel: int | None = None  # counted from 1; None is the mean of all

    @property
    def present(self) -> frozenset[str] | None:
        """Return the classes in the clip, from its events or else its tags, or None if it is unlabelled."""
        return self.tags if self.events is None else frozenset(event.label for event in self.events)

    @property
    def classes(self) -> frozenset[str]:
        """Return the present classes, plus those whose soft labels are all too low to make an event."""
        return frozenset(each.label for each in self.soft).union(self.present or ())

    @property
    def doubts(self) -> tuple[object, ...]:
        """Return the soft labels and unknown stretches, for digests.

        The result is empty if the clip has neither, so that its digest matches the one in older runs.
        """
        found = [*map(tuple, self.soft)], [each.plain() for each in self.unknown]
        return found if any(found) else ()

    @property
    def labelled_seconds(self) -> float:
        return max((event.offset for event in self.events or ()), default=0.0)


def clip_name(filename: str) -> str:
    """Strip the folder and the audio suffix, to give the name that tables, audio files and score files share."""
    name = filename.replace("\\", "/").rpartition("/")[2]
    stem, _, suffix = name.rpartition(".")
    return stem if stem and suffix.lower() in AUDIO_SUFFIXES else name


def merge_overlaps(events: Iterable[Event]) -> tuple[Event, ...]:
    """Join overlapping events of one class and drop those of no length, as PSDS requires."""
    merged: list[Event] = []
    for event in sorted(event for event in events if event.offset > event.onset):
        if merged and merged[-1].label == event.label and event.onset < merged[-1].offset:
            merged[-1] = merged[-1]._replace(offset=max(merged[-1].offset, event.offset))
        else:
            merged.append(event)
    return tuple(merged)


def overlapping_share(files: Iterable[Iterable[Event]]) -> float:
    """Return the share of events that an earlier event overlaps for more than a fifth of their length.

    Smaller overlaps do not count, since labels that merely touch often overlap a little.
    """
    overlapping = total = 0
    for events in files:
        reached = 0.0
        for _, onset, offset in sorted(events, key=lambda event: event.onset):
            overlapping += min(reached, offset) - onset > (offset - onset) / 5
            reached, total = max(reached, offset), total + 1
    return overlapping / total
