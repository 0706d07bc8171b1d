"""Audacity's label tracks and Raven's selection tables, each turned into DCASE's table of events."""

import logging
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Literal

from mtl_sed.core.errors import UserError, some
from mtl_sed.io.search import files_under
from mtl_sed.io.tables import TABLE_SUFFIXES, TITLE_LINES, Table, find_header, parse_table, read_lines

log = logging.getLogger(__name__)

EVENT_COLUMNS = ("filename", "onset", "offset", "event_label")
POINT_SECONDS = 0.25  # the length of an event that is marked by a point
_NUMBER = r' *"?-?[\d.,]+([eE][+-]?\d+)?"? *'
AUDACITY_ROW = re.compile(rf"{_NUMBER}\t{_NUMBER}(\t[^\t]*)?\s*")
RAVEN_TIMES = ("Begin Time (s)", "End Time (s)")
RAVEN_OFFSET = "File Offset (s)"
RAVEN_ONLY = re.compile(r"selection|view|begin.(file|path)", re.IGNORECASE)
RAVEN_ENDING = re.compile(r"(\.Table\.\d+)?\.selections$", re.IGNORECASE)

Selection = tuple[int, str, float, float, str]  # line, filename, onset, offset, label


def format_of(path: Path, lines: list[str]) -> Literal["dcase", "audacity", "raven"]:
    first = next(filter(str.strip, lines), None)
    if AUDACITY_ROW.fullmatch(first) if first else path.suffix.lower() == ".txt":
        return "audacity"
    raven = find_header(lines, RAVEN_TIMES)
    if raven and RAVEN_ONLY.search(lines[raven.skipped]):
        return "raven"
    if find_header(lines, EVENT_COLUMNS):
        return "dcase"
    # What is wrong with a file is best said by the reader of the format that it is closest to.
    return "raven" if raven else "audacity" if any(map(AUDACITY_ROW.fullmatch, lines[:TITLE_LINES])) else "dcase"


def label_files(path: Path) -> list[Path]:
    """The file itself, or those in the folder."""
    if not (files := files_under(path, TABLE_SUFFIXES) if path.is_dir() else [path]):
        raise UserError(f"{path} holds no .tsv, .csv or .txt files")
    return files


def event_tables(path: Path) -> Iterator[Table]:
    """A file that does not name its audio is about the recording with its own name."""
    points: list[str] = []
    for file in label_files(path):
        own_name = RAVEN_ENDING.sub("", str(file.relative_to(path).with_suffix("")) if file != path else file.stem)
        yield _event_table(file, own_name, points)
    if points:
        log.info("Each point label is read as an event of %g s: %s", POINT_SECONDS, some(points, separator="; "))


def _event_table(file: Path, own_name: str, points: list[str]) -> Table:
    """The place of each point label is added to `points`."""
    lines = read_lines(file)
    if (kind := format_of(file, lines)) == "dcase":
        return parse_table(file, lines, EVENT_COLUMNS)
    selections = (_raven if kind == "raven" else _audacity)(file, lines, own_name)
    del lines  # the reader lets go of them too, once it has split them into cells
    table = Table(file, list(EVENT_COLUMNS), [], [])
    for line, filename, onset, offset, label in selections:
        if onset == offset:
            points.append(f"{file.name}, line {line}")
            offset = round(onset + POINT_SECONDS, 6)
        table.lines.append(line)
        table.rows.append([filename, str(onset), str(offset), label])
    return table if table.rows else Table(file, table.header, [1], [[own_name, "", "", ""]])


def _audacity(path: Path, lines: list[str], filename: str) -> Iterator[Selection]:
    # A line that starts with a backslash holds the frequencies of the label above it.
    lines = ["" if line.lstrip().startswith("\\") else line for line in lines]
    table = parse_table(path, lines, [*EVENT_COLUMNS[1:], "rest"], has_header=False)
    del lines
    for line, (onset, offset, label, rest) in table.cells(*table.header):
        if rest:
            raise table.error(line, "more cells than a label track's start, end and label")
        yield line, filename, table.number(line, "onset", onset), table.number(line, "offset", offset), label


def _raven(path: Path, lines: list[str], own_name: str) -> Iterator[Selection]:
    """A selection has a row for each view. They overlap, and so become one event."""
    table = parse_table(path, lines, RAVEN_TIMES)
    del lines
    if not table.rows:
        return
    if not table.has("event_label"):
        raise UserError(f"{path} needs a column of labels, named Annotation, Label, Class or Species")
    file_column = next(filter(table.has, ("Begin Path", "Begin File", "filename")), None)
    optional = [*filter(table.has, (RAVEN_OFFSET, "End File")), *filter(None, [file_column])]
    filenames = set()
    for line, (begin, end, label, *cells) in table.cells(*RAVEN_TIMES, "event_label", *optional):
        extra = dict(zip(optional, cells, strict=True))
        filename = extra[file_column] if file_column else own_name
        onset, offset = table.number(line, RAVEN_TIMES[0], begin), table.number(line, RAVEN_TIMES[1], end)
        filenames.add(filename)
        if not filename.endswith(extra.get("End File", "")) and file_column:
            raise table.error(line, f"the selection runs on into {extra['End File']}; make one in each file")
        # Over several files, Raven counts time from the start of the first.
        if RAVEN_OFFSET in extra:
            start = table.number(line, RAVEN_OFFSET, extra[RAVEN_OFFSET])
            if abs(start - onset) > 1e-3:  # Raven writes it with fewer digits
                if not file_column:
                    raise table.error(line, "this table spans several files, so it needs the column Begin File")
                onset, offset = start, round(start + offset - onset, 6)
        elif len(filenames) > 1 and file_column != "filename":
            raise table.error(line, f"this table spans several files, so it needs the column {RAVEN_OFFSET}")
        yield line, filename, onset, offset, label
