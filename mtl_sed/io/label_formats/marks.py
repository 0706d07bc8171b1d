"""What every format's reader yields, and what it is given."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from mtl_sed.core.errors import UserError
from mtl_sed.core.labels import PRESENT_ABOVE
from mtl_sed.io.label_settings import LabelSettings
from mtl_sed.io.label_text import Origin
from mtl_sed.io.problems import Problems

POINT_SECONDS = 0.25  # the length of an event that is marked by a point
UPLOAD_PREFIX = re.compile(r"^[0-9a-f]{8}-(?=.)")  # what Label Studio puts before the name of an uploaded file


class Row[Value](NamedTuple):
    """What one line of a table, or one entry of another file, says about an audio file."""

    origin: Origin
    line: int
    filename: str
    value: Value

    @property
    def place(self) -> str:
        return self.origin.place(self.line)


class Span(NamedTuple):
    """A stretch of audio as a file marks it."""

    label: str  # empty if the file gives none
    onset: float
    offset: float
    is_sure: bool = True
    probability: float | None = None  # of a soft label

    @property
    def is_unknown(self) -> bool:
        return not self.is_sure and self.probability is None

    @property
    def is_likely(self) -> bool:
        """Whether this is a soft label whose probability is high enough to make an event."""
        return (self.probability or 0) > PRESENT_ABOVE


Mark = Row[Span | None]  # None says only that the audio has been labelled, so it may have no events.


class NotLabels(UserError):
    """A file has a label file's suffix, such as .json, but other content. In a folder it is skipped with a warning."""


@dataclass(frozen=True)
class LabelFile:
    path: Path
    own_name: str  # the audio's name, if the label file names none
    settings: LabelSettings
    problems: Problems
    points: list[str]  # the places of point labels, in all files

    def mark(self, origin: Origin, line: int, filename: str, span: Span) -> Mark:
        """Return the span's mark. A point label, which a click makes in some tools, is lengthened to POINT_SECONDS."""
        if span.onset == span.offset:
            self.points.append(origin._replace(path=Path(origin.path.name)).place(line))
            span = span._replace(offset=round(span.onset + POINT_SECONDS, 6))
        return Row(origin, line, filename, span)

    def labelled(self, filename: str = "") -> Mark:
        return Row(Origin(self.path), 1, filename or self.own_name, None)


def end_of(onset: float, duration: float) -> float:
    """Return onset + duration, rounded so that the event does not overlap one that starts at its end."""
    return round(onset + duration, 9) if duration else onset
