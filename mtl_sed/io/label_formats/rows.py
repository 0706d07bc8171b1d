"""The rows of a table of events, once its columns are known."""

import logging
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from operator import itemgetter

from mtl_sed.core.errors import UserError
from mtl_sed.io.label_formats.columns import BLANKS, CONFIDENCE, VERDICT, Columns
from mtl_sed.io.label_formats.marks import LabelFile, Mark, Row, Span, end_of
from mtl_sed.io.label_formats.times import NUMBER, time_reader
from mtl_sed.io.tables import Table, fold

log = logging.getLogger(__name__)


class SpanReader:
    def __init__(self, table: Table, columns: Columns) -> None:
        self.table, self.places = table, columns.places
        self.end = "offset" if "offset" in self.places else "duration"
        self.onset_of, self.end_of = (
            time_reader(table, role, role in columns.in_milliseconds) for role in ("onset", self.end)
        )
        self.times = itemgetter(self.places["onset"], self.places[self.end])

    def span(self, line: int, row: list[str]) -> Span | None:
        """Return the row's span, or None if its times and label are all empty, which marks a file with no events."""
        start, end = self.times(row)
        label = row[self.places["label"]] if "label" in self.places else ""
        if start.lower() in BLANKS and BLANKS.issuperset((end.lower(), label.lower())):
            return None
        onset, offset = self.onset_of(line, start), self.end_of(line, end)
        if self.end == "duration":
            if offset < 0:
                raise self.table.error(line, f"the duration {end} is negative")
            offset = end_of(onset, offset)
        if "probability" not in self.places:
            return Span(label, onset, offset)
        probability = self.table.number(line, "probability", text := row[self.places["probability"]])
        if not 0 <= probability <= 1:
            raise self.table.error(line, f"the probability {text} is not between 0 and 1")
        return Span(label, onset, offset, is_sure=False, probability=probability)


class RowReader(SpanReader):
    def __init__(self, file: LabelFile, table: Table, columns: Columns) -> None:
        super().__init__(table, columns)
        self.file, self.verdicts = file, columns.verdicts

    def filename(self, line: int, row: list[str]) -> str:
        if not (filename := row[self.places["filename"]] if "filename" in self.places else self.file.own_name):
            raise self.table.error(line, "the filename is empty")
        return filename

    def mark(self, line: int, row: list[str]) -> Mark:
        return Row(self.table.origin, line, self.filename(line, row), self.span(line, row))

    def marks(self) -> Iterator[Mark]:
        """Yield the rows' marks. A faulty row is added to the file's problems, and the rest are still read."""
        for line, row in zip(self.table.lines, self.table.rows, strict=True):
            try:
                mark = self.mark(line, row)
            except UserError as error:
                self.file.problems.add(error)
                continue
            if self.verdicts and mark.value:
                yield from self._by_class(mark, mark.value, row)
            else:
                yield mark
        if not self.table.rows and "filename" not in self.places:
            yield self.file.labelled()

    def _by_class(self, mark: Mark, span: Span, row: list[str]) -> Iterator[Mark]:
        yield mark._replace(value=None)
        for place in self.verdicts:
            label, verdict = self.table.header[place], row[place].upper() or "UNK"
            if not VERDICT.fullmatch(verdict):
                self.file.problems.add(f"{mark.place}: {label} must be POS, NEG or UNK, not {row[place]!r}")
            elif verdict != "NEG":
                yield mark._replace(value=span._replace(label=label, is_sure=verdict == "POS"))


class PointReader(RowReader):
    """Reads the tables of tools in which a label may be a point in time."""

    def mark(self, line: int, row: list[str]) -> Mark:
        mark = super().mark(line, row)
        return self.file.mark(mark.origin, line, mark.filename, mark.value) if mark.value else mark


def with_soft_labels(file: LabelFile, table: Table, columns: Columns) -> Columns:
    """Use a confidence column as soft labels if the rows go second by second, as MAESTRO's do.

    In any other table, a confidence describes an event that is there, and is ignored.
    """
    place = next((place for place, name in enumerate(table.header) if CONFIDENCE.fullmatch(fold(name))), None)
    if place is None or file.settings.of_detections or "probability" in columns.places | file.settings.headers:
        return columns
    cells = {row[place].replace(",", ".") for row in table.rows}
    if not any(NUMBER.fullmatch(cell) and float(cell) < 1 for cell in cells):
        return columns
    reader = SpanReader(table, columns)
    for line, row in zip(table.lines, table.rows, strict=True):
        with suppress(UserError):  # A faulty row is reported later, when it is read.
            if (span := reader.span(line, row)) and (span.onset % 1 or not 0 < span.offset - span.onset <= 1):
                setting = file.settings.choosing(probability=table.header[place])
                log.info("%s: every row is an event, however sure. For soft labels, add %s.", table.origin, setting)
                return columns
    return replace(columns, places=columns.places | {"probability": place})


def add_folders(table: Table, columns: Columns) -> None:
    """Prefix a filename with its folder where two files share a name. Kaleidoscope and PyHa have a folder column."""
    folded = [*map(fold, table.header)]
    if (
        "folder" in folded
        and "in_file" in folded
        and (name := folded.index("in_file")) == columns.places.get("filename")
    ):
        folder, folders = folded.index("folder"), defaultdict(set)
        for row in table.rows:
            folders[row[name]].add(row[folder])
        for row in table.rows:
            if row[name] and row[folder] and len(folders[row[name]]) > 1:
                row[name] = row[folder].rstrip("/\\") + "/" + row[name]
