"""DCASE's tables of events, tags, files and durations, each keyed by its `filename` column."""

import re
from collections.abc import Iterable, Mapping
from pathlib import Path

from mtl_sed.errors import some
from mtl_sed.labels import Event, merge_overlaps
from mtl_sed.tables import Table, fold, read_table, write_table

EVENT_COLUMNS = ("filename", "onset", "offset", "event_label")
BLANKS = {"", "nan", "na", "n/a"}  # how pandas and R write an empty field


class Vocabulary:
    """Gives each label its class's spelling. Without classes it learns them, and refuses two spellings of one."""

    def __init__(self, classes: Iterable[str] | None = None) -> None:
        self._is_open = classes is None
        self._classes = {fold(name): name for name in classes or ()}
        self._first_places: dict[str, str] = {}
        self._seen: dict[str, str] = {}

    def resolve(self, table: Table, line: int, label: str) -> str:
        if label not in self._seen:
            self._seen[label] = self._look_up(table, line, label)
        return self._seen[label]

    def _look_up(self, table: Table, line: int, label: str) -> str:
        key = fold(label)
        if not label:
            raise table.error(line, "the label is empty")
        if self._is_open:
            first_place = self._first_places.setdefault(key, f"on line {line} of {table.path.name}")
            if (other := self._classes.setdefault(key, label)) != label:
                raise table.error(line, f"{label!r} is spelt {other!r} {first_place}; use one spelling")
        if key not in self._classes:
            raise table.error(line, f"unknown label {label!r}; the classes are {some(self._classes.values(), 30)}")
        return self._classes[key]


def parse_event(table: Table, line: int, cells: list[str], vocabulary: Vocabulary) -> Event | None:
    """The event in the cells onset, offset and label; None if all are empty, which marks a clip with no events."""
    onset_text, offset_text, label = cells
    if all(cell.lower() in BLANKS for cell in cells):
        return None
    onset, offset = table.number(line, "onset", onset_text), table.number(line, "offset", offset_text)
    if onset < 0:
        raise table.error(line, f"the onset {onset_text} is negative")
    if offset < onset:
        raise table.error(line, f"the offset {offset_text} is before its onset {onset_text}")
    return Event(vocabulary.resolve(table, line, label), onset, offset)


def read_events(path: Path, classes: Iterable[str] | None = None) -> dict[str, tuple[Event, ...]]:
    table, vocabulary = read_table(path, EVENT_COLUMNS), Vocabulary(classes)
    events: dict[str, list[Event]] = {}
    for line, (filename, *cells) in table.cells(*EVENT_COLUMNS):
        in_file = events.setdefault(_filled(table, line, filename), [])
        if event := parse_event(table, line, cells, vocabulary):
            in_file.append(event)
    return {filename: merge_overlaps(in_file) for filename, in_file in events.items()}


def read_tags(path: Path, classes: Iterable[str] | None = None) -> dict[str, frozenset[str]]:
    columns = ("filename", "event_labels")
    table, vocabulary = read_table(path, columns), Vocabulary(classes)
    tags: dict[str, frozenset[str]] = {}
    for line, (filename, cell) in table.cells(*columns):
        labels = [label.strip() for label in re.split("[,;]", cell)]
        found = frozenset(vocabulary.resolve(table, line, label) for label in labels if label.lower() not in BLANKS)
        tags[_filled(table, line, filename)] = tags.get(filename, frozenset()) | found
    return tags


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


def _filled(table: Table, line: int, filename: str) -> str:
    if not filename:
        raise table.error(line, "the filename is empty")
    return filename
