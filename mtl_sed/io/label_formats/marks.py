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
        """Whether it is a soft label that makes an event."""
        return (self.probability or 0) > PRESENT_ABOVE


Mark = Row[Span | None]  # None says only that the audio has been labelled, so it may have no events.


class NotLabels(UserError):
    """For a file whose suffix is used for much else. In a folder it is passed over, with a message."""


@dataclass(frozen=True)
class LabelFile:
    path: Path
    own_name: str  # of the audio that it is about, if it names none
    settings: LabelSettings
    problems: Problems
    points: list[str]  # the places of point labels, in all files

    def mark(self, origin: Origin, line: int, filename: str, span: Span) -> Mark:
        """For the tools in which a click makes a label of no length."""
        if span.onset == span.offset:
            self.points.append(origin._replace(path=Path(origin.path.name)).place(line))
            span = span._replace(offset=round(span.onset + POINT_SECONDS, 6))
        return Row(origin, line, filename, span)

    def labelled(self, filename: str = "") -> Mark:
        return Row(Origin(self.path), 1, filename or self.own_name, None)


def end_of(onset: float, duration: float) -> float:
    """Without the rounding error that would make it overlap an event that starts there."""
    return round(onset + duration, 9) if duration else onset
