"""Tables of events, tags, files and durations, each keyed by the name of its audio."""

import logging
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from mtl_sed.core.errors import some
from mtl_sed.core.labels import Event, merge_overlaps
from mtl_sed.io.label_formats import EVENT_COLUMNS, event_tables, label_files
from mtl_sed.io.tables import Table, fold, read_table, write_table

log = logging.getLogger(__name__)

BLANKS = {"", "nan", "na", "n/a"}  # how pandas and R write an empty field
ROUNDING_SECONDS = 0.01
LATEST_SECONDS = 1e12  # far beyond any clock, and still precise to a millisecond


class Row[Value](NamedTuple):
    """What one line of a table says about an audio file."""

    path: Path
    line: int
    filename: str
    value: Value

    @property
    def place(self) -> str:
        return f"{self.path}, line {self.line}"


class Vocabulary:
    """Gives each label its class's spelling. Without classes it learns them, and refuses two spellings of one."""

    def __init__(self, classes: Iterable[str] | None = None) -> None:
        self._is_open = classes is None
        self._classes = {fold(name): name for name in classes or ()}
        self._first_places: dict[str, str] = {}
        self._seen: dict[str, str] = {}

    def __len__(self) -> int:
        return len(self._classes)

    def resolve(self, table: Table, line: int, label: str) -> str:
        if label not in self._seen:
            self._seen[label] = self._look_up(table, line, label.replace("\N{NO-BREAK SPACE}", " "))
        return self._seen[label]

    def _look_up(self, table: Table, line: int, label: str) -> str:
        key = fold(label)
        if not label:
            raise table.error(line, "the label is empty")
        if self._is_open:
            if "\0" in label or "\n" in label:
                raise table.error(line, f"the label {label!r} holds a line break or a NUL")
            first_place = self._first_places.setdefault(key, f"on line {line} of {table.path.name}")
            if (other := self._classes.setdefault(key, label)) != label:
                raise table.error(line, f"{label!r} is spelt {other!r} {first_place}; use one spelling")
        if key not in self._classes:
            raise table.error(line, f"unknown label {label!r}; the classes are {some(self._classes.values(), 30)}")
        return self._classes[key]


def parse_event(table: Table, line: int, cells: list[str], vocabulary: Vocabulary) -> Event | None:
    """The event in the cells onset, offset and label; None if all are empty, which marks a clip with no events."""
    onset_text, offset_text, label = cells
    if BLANKS.issuperset(map(str.lower, cells)):
        return None
    onset, offset = table.number(line, "onset", onset_text), table.number(line, "offset", offset_text)
    if onset < 0:
        raise table.error(line, f"the onset {onset_text} is negative")
    if offset < onset:
        raise table.error(line, f"the offset {offset_text} is before its onset {onset_text}")
    if offset > LATEST_SECONDS:
        raise table.error(line, f"the offset {offset_text} is too large for a time in seconds")
    return Event(vocabulary.resolve(table, line, label), onset, offset)


def event_rows(path: Path, vocabulary: Vocabulary) -> list[Row[Event | None]]:
    """From a file in any of the formats, or a folder of them."""
    rows = [
        Row(table.path, line, _filled(table, line, filename), parse_event(table, line, cells, vocabulary))
        for table in event_tables(path)
        for line, (filename, *cells) in table.cells(*EVENT_COLUMNS)
    ]
    if instants := [row.place for row in rows if row.value and row.value.onset == row.value.offset]:
        log.warning("Left out, since they end where they start: %s", some(instants, separator="; "))
    return rows


def events_by_file(rows: Iterable[Row[Event | None]]) -> dict[str, tuple[Event, ...]]:
    events: dict[str, list[Event]] = {}
    for row in rows:
        events.setdefault(row.filename, []).extend(filter(None, [row.value]))
    return {filename: merge_overlaps(in_file) for filename, in_file in events.items()}


def read_events(path: Path, classes: Iterable[str] | None = None) -> dict[str, tuple[Event, ...]]:
    return events_by_file(event_rows(path, Vocabulary(classes)))


def past_the_end(rows: Iterable[Row[Event | None]], seconds_of: Callable[[str], float], slack: float = 0) -> str:
    """The rows, if any, whose event starts after its audio has ended, or ends more than `slack` seconds after it."""
    late = (
        f"{row.place}: {event.label} lasts until {event.offset:g} s, and {row.filename} until {seconds:g} s"
        for row in rows
        if (event := row.value)
        and (event.onset >= (seconds := seconds_of(row.filename)) or event.offset > seconds + slack + ROUNDING_SECONDS)
    )
    return some(late, 10, "\n  ")


def tag_rows(path: Path, vocabulary: Vocabulary) -> Iterator[Row[frozenset[str]]]:
    for table, line, filename, cell in _column(path, "event_labels"):
        labels = [label.strip() for label in re.split("[,;]", cell)]
        found = frozenset(vocabulary.resolve(table, line, label) for label in labels if label.lower() not in BLANKS)
        yield Row(table.path, line, filename, found)


def tags_by_file(rows: Iterable[Row[frozenset[str]]]) -> dict[str, frozenset[str]]:
    tags: dict[str, frozenset[str]] = {}
    for row in rows:
        tags[row.filename] = tags.get(row.filename, frozenset()) | row.value
    return tags


def read_tags(path: Path, classes: Iterable[str] | None = None) -> dict[str, frozenset[str]]:
    return tags_by_file(tag_rows(path, Vocabulary(classes)))


def value_rows(path: Path, column: str, vocabulary: Vocabulary) -> Iterator[Row[str]]:
    """The first row of each file, for a column that gives a file one value. An empty cell says nothing."""
    values: dict[str, str] = {}
    for table, line, filename, cell in _column(path, column):
        if cell.lower() in BLANKS:
            continue
        value = vocabulary.resolve(table, line, cell)
        if filename not in values:
            values[filename] = value
            yield Row(table.path, line, filename, value)
        elif values[filename] != value:
            raise table.error(line, f"{filename} has the {column} {values[filename]} on an earlier line")


def read_filenames(path: Path) -> list[str]:
    table = read_table(path, ["filename"])
    return list(dict.fromkeys(_filled(table, line, filename) for line, (filename,) in table.cells("filename")))


def read_durations(path: Path) -> dict[str, float]:
    columns = ("filename", "duration")
    table = read_table(path, columns)
    durations: dict[str, float] = {}
    for line, (filename, text) in table.cells(*columns):
        seconds = table.number(line, "duration", text)
        if seconds <= 0:
            raise table.error(line, f"the duration {text} is not positive")
        if durations.setdefault(_filled(table, line, filename), seconds) != seconds:
            raise table.error(line, f"{filename} has another duration on an earlier line")
    return durations


def write_events(path: Path, events: Mapping[str, Iterable[Event]]) -> None:
    rows: list[tuple[object, ...]] = []
    for filename, in_file in events.items():
        rows += [(filename, e.onset, e.offset, e.label) for e in in_file] or [(filename, "", "", "")]
    write_table(path, EVENT_COLUMNS, rows)


def write_durations(path: Path, durations: Mapping[str, float]) -> None:
    write_table(path, ("filename", "duration"), durations.items())


def _column(path: Path, column: str) -> Iterator[tuple[Table, int, str, str]]:
    for file in label_files(path):
        table = read_table(file, ("filename", column))
        for line, (filename, cell) in table.cells("filename", column):
            yield table, line, _filled(table, line, filename), cell


def _filled(table: Table, line: int, filename: str) -> str:
    if not filename:
        raise table.error(line, "the filename is empty")
    return filename
