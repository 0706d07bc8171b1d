"""Raven's selection tables. A selection has a row for each view; they overlap, and so become one event."""

import re

from mtl_sed.io.label_formats.columns import Columns
from mtl_sed.io.label_formats.marks import LabelFile, Mark, Row
from mtl_sed.io.label_formats.rows import RowReader
from mtl_sed.io.label_formats.times import time_reader
from mtl_sed.io.tables import Table, fold

RAVEN_TIMES = ("Begin Time (s)", "End Time (s)")
RAVEN_OFFSET = "File Offset (s)"
RAVEN_ONLY = re.compile(r"selection|view|begin.(file|path)|file.offset", re.IGNORECASE)


def is_raven_header(line: str) -> bool:
    """Return whether this is Raven's header. Other tables use its time columns too, but name their audio otherwise."""
    has_times = all(fold(name) in fold(line) for name in RAVEN_TIMES)
    return has_times and bool(RAVEN_ONLY.search(line) or not re.search("file|path|audio", line, re.IGNORECASE))


class RavenReader(RowReader):
    def __init__(self, file: LabelFile, table: Table, columns: Columns) -> None:
        super().__init__(file, table, columns)
        self.by_name = {fold(name): place for place, name in enumerate(table.header)}
        self.in_sequence = "filename" in self.places and fold(table.header[self.places["filename"]]).startswith("begin")
        self.file_offset = time_reader(table, RAVEN_OFFSET)
        self.filenames: set[str] = set()
        self.offset_place = self.by_name.get(fold(RAVEN_OFFSET))

    def mark(self, line: int, row: list[str]) -> Mark:
        filename, span, table = self.filename(line, row), self.span(line, row), self.table
        if not span:
            return Row(table.origin, line, filename, None)
        self.filenames.add(filename)
        last_file = row[self.by_name["end_file"]] if "end_file" in self.by_name else ""
        if "filename" in self.places and not filename.endswith(last_file):
            raise table.error(line, f"the selection runs on into {last_file}; make one in each file")
        # Over several files, Raven counts time from the start of the first.
        if self.offset_place is not None:
            start = self.file_offset(line, row[self.offset_place])
            if abs(start - span.onset) > 1e-3:  # Raven writes it with fewer digits.
                if "filename" not in self.places:
                    raise table.error(line, "this table spans several files, so it needs the column Begin File")
                offset = round(start + span.offset - span.onset, 6) if span.offset != span.onset else start
                span = span._replace(onset=start, offset=offset)
        elif len(self.filenames) > 1 and self.in_sequence:
            raise table.error(line, f"this table spans several files, so it needs the column {RAVEN_OFFSET}")
        return self.file.mark(table.origin, line, filename, span)
