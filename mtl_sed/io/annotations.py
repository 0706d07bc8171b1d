"""Tables of events, tags, files and durations, each keyed by the name of its audio."""

import logging
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from mtl_sed.core.errors import UserError, some
from mtl_sed.core.labels import LATEST_SECONDS, PRESENT_ABOVE, Event, merge_overlaps
from mtl_sed.io.label_formats.columns import BLANKS, EVENT_COLUMNS, Columns
from mtl_sed.io.label_formats.files import TABULAR_SUFFIXES, label_files, read_marks
from mtl_sed.io.label_formats.marks import Row, Span
from mtl_sed.io.label_formats.rows import SpanReader
from mtl_sed.io.label_settings import DEFAULTS, LabelSettings
from mtl_sed.io.label_text import Origin
from mtl_sed.io.problems import Problems, gathering
from mtl_sed.io.tables import Table, read_table, read_tables, write_table
from mtl_sed.io.vocabulary import Vocabulary

log = logging.getLogger(__name__)

ONLY_CLASS = "event"  # the class of events whose labels name no class
ROUNDING_SECONDS = 0.01


@dataclass
class Annotations:
    """All that a user's timed labels say. Uncertain spans' labels are renamed, but not checked against the classes."""

    events: list[Row[Event | None]] = field(default_factory=list)  # None only says that a file is labelled
    # These spans are soft or unknown. One with no label applies to all classes.
    uncertain: list[Row[Span]] = field(default_factory=list)
    ignored: list[Row[Span]] = field(default_factory=list)  # where a class that the user ignores sounds


def read_annotations(path: Path, vocabulary: Vocabulary, settings: LabelSettings, problems: Problems) -> Annotations:
    """Read a label file in any format, or a folder of them. A faulty row is left out, and added to the `problems`."""
    found, nameless, has_labels = Annotations(), [], False

    def add(origin: Origin, line: int, filename: str, span: Span) -> None:
        try:
            _require_in_order(origin, line, span.onset, span.offset)
            label = span.label and vocabulary.renamed(span.label)
            if label and span.is_sure:
                event = Event(vocabulary.resolve(origin, line, label), span.onset, span.offset)
                found.events.append(Row(origin, line, filename, event))
                return
            found.events.append(Row(origin, line, filename, None))
            if span.label and vocabulary.ignores(span.label) and (span.is_sure or span.is_likely):
                found.ignored.append(Row(origin, line, filename, span))
            elif label is not None:
                found.uncertain.append(Row(origin, line, filename, span._replace(label=label)))
        except UserError as error:
            problems.add(error)

    for origin, line, filename, span in read_marks(path, settings, problems):
        if span is None:
            found.events.append(Row(origin, line, filename, None))
        elif span.label or span.is_unknown:
            has_labels = has_labels or bool(span.label and not vocabulary.ignores(span.label))
            add(origin, line, filename, span)
        else:
            nameless.append(Row(origin, line, filename, span))
    # If other labels name classes, a nameless one could be of any class, so its stretch is unknown.
    only_class = vocabulary.only_class or ONLY_CLASS
    if nameless and not has_labels and not vocabulary.only_class and vocabulary.renamed(only_class) == only_class:
        setting = settings.typed("rename", {only_class: "NAME"})
        log.info("%s names no classes, so all events are of one, %r. To name it, add %s.", path, only_class, setting)
    for row in nameless:
        span = (
            Span("", row.value.onset, row.value.offset, False) if has_labels else row.value._replace(label=only_class)
        )
        add(row.origin, row.line, row.filename, span)
    if instants := [row.place for row in found.events if row.value and row.value.onset == row.value.offset]:
        log.warning("Left out, since they end where they start: %s", some(instants, separator="; "))
    return found


def event_rows(
    path: Path, vocabulary: Vocabulary, settings: LabelSettings = DEFAULTS, outer: Problems | None = None
) -> list[Row[Event | None]]:
    """Read the events of detections or a published table. Uncertain labels are refused, unless `harden` is set."""
    rows: list[Row[Event | None]] = []
    with gathering(outer) as problems:
        found = read_annotations(path, vocabulary, settings, problems)
        rows += found.events
        if settings.harden:
            rows += hardened(found.uncertain, vocabulary, settings, problems)
        else:
            heading = (
                "these labels are uncertain, and events must be either there or not; to count a stretch as an event "
                f"only if its probability is over {PRESENT_ABOVE}, and unknown ones as empty, add "
            )
            problems.extend(_uncertainties(found.uncertain), heading + settings.typed("harden", True))
    return rows


def _uncertainties(rows: list[Row[Span]]) -> Iterator[str]:
    """Yield a message for each row with an empty label, and for the first other uncertain row of each file."""
    mentioned = set()
    for row in rows:
        label, onset, offset, _, probability = row.value
        if not label:
            yield f"{row.place}: the label is empty, so {onset:g} to {offset:g} s is unknown"
        elif row.origin not in mentioned:
            mentioned.add(row.origin)
            yield f"{row.place}: {label} " + (
                "is unknown" if probability is None else f"has the soft label {probability:.2g}"
            )


def hardened(
    rows: list[Row[Span]], vocabulary: Vocabulary, settings: LabelSettings, problems: Problems
) -> list[Row[Event | None]]:
    """Turn the likely soft labels into events. Soft labels come second by second, so touching ones are merged."""
    likely = [row for row in rows if row.value.is_likely]
    events: list[Row[Event | None]] = []
    for origin, line, filename, span in sorted(likely, key=lambda row: (row.filename, row.value[:3])):
        try:
            event = Event(vocabulary.resolve(origin, line, span.label), span.onset, span.offset)
        except UserError as error:
            problems.add(error)
            continue
        last = events[-1].value if events and events[-1].filename == filename else None
        if last and last.label == event.label and event.onset <= last.offset:
            events[-1] = events[-1]._replace(value=last._replace(offset=max(last.offset, event.offset)))
        else:
            events.append(Row(origin, line, filename, event))
    if rows and settings.harden:
        log.info("Of %d uncertain labels, %d count as present and the rest as absent.", len(rows), len(likely))
    return events


def _require_in_order(origin: Origin, line: int, onset: float, offset: float) -> None:
    if onset < 0:
        raise origin.error(line, f"the onset {onset:.10g} is negative")
    if offset < onset:
        raise origin.error(line, f"the offset {offset:.10g} is before its onset {onset:.10g}")
    if not offset <= LATEST_SECONDS:
        raise origin.error(line, f"the offset {offset:.10g} is too large for a time in seconds")


def row_events(table: Table, names: Sequence[str], vocabulary: Vocabulary) -> Iterator[Event | None]:
    """Yield each row's event, or None for a clip with no events. `names` are the onset, offset and label columns."""
    places = dict(zip(("onset", "offset", "label"), table.places(*names), strict=True))
    reader = SpanReader(table, Columns(places, frozenset()))
    for line, row in zip(table.lines, table.rows, strict=True):
        if span := reader.span(line, row):
            _require_in_order(table.origin, line, span.onset, span.offset)
        yield Event(vocabulary.resolve(table, line, span.label), span.onset, span.offset) if span else None


def events_by_file(rows: Iterable[Row[Event | None]]) -> dict[str, tuple[Event, ...]]:
    events: dict[str, list[Event]] = {}
    for row in rows:
        events.setdefault(row.filename, []).extend(filter(None, [row.value]))
    return {filename: merge_overlaps(in_file) for filename, in_file in events.items()}


def read_events(
    path: Path, classes: Iterable[str] | None = None, settings: LabelSettings = DEFAULTS
) -> dict[str, tuple[Event, ...]]:
    return events_by_file(event_rows(path, Vocabulary(classes, settings), settings))


def past_the_end(rows: Iterable[Row[Event | None]], seconds_of: Callable[[str], float], slack: float = 0) -> list[str]:
    """Describe each row whose event starts after its audio has ended, or ends more than `slack` seconds after it."""
    return [
        f"{row.place}: {event.label} lasts until {event.offset:g} s, and {row.filename} until {seconds:g} s"
        for row in rows
        if (event := row.value)
        and (event.onset >= (seconds := seconds_of(row.filename)) or event.offset > seconds + slack + ROUNDING_SECONDS)
    ]


class TagSet(NamedTuple):
    classes: frozenset[str]
    has_ignored: bool  # whether the file also has a tag that the user ignores


def tag_rows(
    path: Path, vocabulary: Vocabulary, settings: LabelSettings = DEFAULTS, outer: Problems | None = None
) -> list[Row[TagSet]]:
    rows = []
    with gathering(outer) as problems:
        for origin, line, filename, cell in _column(path, "event_labels", settings, problems):
            labels = [label.strip() for label in re.split("[,;]", cell)]
            renamed = (vocabulary.renamed(label) for label in labels if label.lower() not in BLANKS)
            with problems.noting():
                found = frozenset(vocabulary.resolve(origin, line, label) for label in renamed if label)
                rows.append(Row(origin, line, filename, TagSet(found, any(map(vocabulary.ignores, labels)))))
    return rows


def tags_by_file(rows: Iterable[Row[TagSet]]) -> dict[str, frozenset[str]]:
    tags: dict[str, frozenset[str]] = {}
    for row in rows:
        tags[row.filename] = tags.get(row.filename, frozenset()) | row.value.classes
    return tags


def read_tags(path: Path, classes: Iterable[str] | None = None) -> dict[str, frozenset[str]]:
    return tags_by_file(tag_rows(path, Vocabulary(classes)))


def value_rows(
    path: Path, column: str, vocabulary: Vocabulary, settings: LabelSettings, problems: Problems
) -> list[Row[str]]:
    """Return each file's first row, for a column that gives a file one value. Empty cells are skipped."""
    rows: dict[str, Row[str]] = {}
    for origin, line, filename, cell in _column(path, column, settings, problems):
        if cell.lower() not in BLANKS:
            with problems.noting():
                row = Row(origin, line, filename, vocabulary.resolve(origin, line, cell))
                if (first := rows.setdefault(filename, row).value) != row.value:
                    raise origin.error(line, f"{filename} has the {column} {first} on an earlier line")
    return list(rows.values())


def read_filenames(path: Path) -> list[str]:
    table = read_table(path, ["filename"])
    return list(dict.fromkeys(_filled(table, line, filename) for line, (filename,) in table.cells("filename")))


def read_durations(path: Path, settings: LabelSettings = DEFAULTS) -> dict[str, float]:
    columns = ("filename", "duration")
    table = read_table(path, columns, settings=settings)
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


def _column(path: Path, column: str, settings: LabelSettings, problems: Problems) -> Iterator[Row[str]]:
    with problems.noting():
        for file in label_files(path, TABULAR_SUFFIXES):
            with problems.noting():
                for table in read_tables(file, ("filename", column), settings, problems):
                    for line, (filename, cell) in table.cells("filename", column):
                        with problems.noting():
                            yield Row(table.origin, line, _filled(table, line, filename), cell)


def _filled(table: Table, line: int, filename: str) -> str:
    if not filename:
        raise table.error(line, "the filename is empty")
    return filename
