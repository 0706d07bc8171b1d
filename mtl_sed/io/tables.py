"""Delimited text as people save it: any usual separator, header or column order, with titles, totals and notes."""

import csv
import io
import logging
import math
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, lru_cache, partial
from pathlib import Path
from typing import NamedTuple

import charset_normalizer
import numpy as np

from mtl_sed.core.errors import UserError
from mtl_sed.core.labels import AUDIO_SUFFIXES
from mtl_sed.io.files import replacing

log = logging.getLogger(__name__)

ENCODINGS = ["utf_8", "utf_16", "cp1252"]  # in order of preference
LARGEST_MEGABYTES = 100
SEPARATORS = "\t;,|"
TABLE_SUFFIXES = {"tsv", "csv", "txt"}
NOT_TABLES = {".xlsx", ".xls", ".ods", ".numbers", ".json"}
TITLE_LINES = 30
CELLS_SHARED = 10_000  # a cell that equals one of this many recent ones, as names and labels do, is stored once
_SECONDS = r"(_?time)?_?([(\[]?(s|secs?|seconds)[)\]]?)?"
_LABEL = r"(event_|sound_)?(label|class)|event|sound|annotation|species|common_name|category"
OTHER_NAMES = {  # of a column, folded
    "filename": r"(audio_?|sound_?)?(file_?(name|path)?|path)|audio",
    "onset": rf"(onset|start|begin){_SECONDS}",
    "offset": rf"(offset|end|stop){_SECONDS}",
    "duration": rf"(duration|length){_SECONDS}",
    "event_label": _LABEL,
    "event_labels": rf"{_LABEL}|tags?|labels|classes|events",
    "scene_label": "scene",
}
TOTAL = re.compile(r"((grand|sub)[ -]?)?(totals?|totale|totaal|sum|summe|somme|gesamt|mean|average)\b", re.I)
PROSE = re.compile(r" |:$|^[#*]")
FORMULA = re.compile(r"\s*[=+\-@]")
AUDIO_FILE = re.compile(rf"[^\s.]\.({'|'.join(AUDIO_SUFFIXES)})$", re.I)


def fold(name: str) -> str:
    """What is left of a column name or label once case and spacing are ignored."""
    return re.sub(r"[\s_-]+", "_", unicodedata.normalize("NFC", name).strip().casefold())


@dataclass
class Table:
    path: Path
    header: list[str]
    lines: list[int]  # where each row stands in the file
    rows: list[list[str]]
    decimal_mark: str | None = None

    def has(self, column: str) -> bool:
        """Whether the column is there. One that goes by another name takes this one."""
        places = _places([*map(fold, self.header)], column)
        filled = [place for place in places if any(row[place] for row in self.rows)]
        if len(filled) > 1:
            names = " or ".join(repr(self.header[place]) for place in filled)
            raise UserError(f"{self.path}: {names} could be the column {column}; give the right one that name")
        if places:
            self.header[(filled or places)[0]] = column
        return bool(places)

    def cells(self, *columns: str) -> Iterator[tuple[int, list[str]]]:
        """Each row's line number and its cells in the named columns."""
        places = {fold(name): index for index, name in reversed([*enumerate(self.header)])}
        indices = [places[fold(column)] for column in columns]
        for line, row in zip(self.lines, self.rows, strict=True):
            yield line, [row[index] for index in indices]

    def error(self, line: int, problem: str) -> UserError:
        return UserError(f"{self.path}, line {line}: {problem}")

    def number(self, line: int, column: str, text: str) -> float:
        try:
            value = float(text.replace(",", "."))
        except ValueError:
            value = math.nan
        if not math.isfinite(value):
            raise self.error(line, f"{column} must be a number, not {text!r}")
        if mark := "," if "," in text else "." if "." in text else None:
            self.decimal_mark = self.decimal_mark or mark
            if mark != self.decimal_mark:
                raise self.error(line, f"{column} {text!r} is ambiguous: earlier numbers use {self.decimal_mark!r}")
        return value

    def numbers(self, *columns: str) -> np.ndarray:
        """(rows, columns)."""
        with suppress(ValueError):  # a clean table converts in one call; going cell by cell finds what is wrong
            values = np.array([cells for _, cells in self.cells(*columns)], np.float64)
            if np.isfinite(values).all():
                return values
        return np.array([list(map(partial(self.number, line), columns, cells)) for line, cells in self.cells(*columns)])


class Header(NamedTuple):
    skipped: int  # the lines above it
    separator: str


def read_lines(path: Path) -> list[str]:
    if path.suffix.lower() in NOT_TABLES:
        raise UserError(f"{path} is not a table in plain text; save it as CSV or TSV")
    if path.stat().st_size > LARGEST_MEGABYTES * 1e6:
        raise UserError(f"{path} is larger than the {LARGEST_MEGABYTES} MB that a table may be")
    # The library's own ranking takes some UTF-8 for Windows-1252.
    readings = charset_normalizer.from_bytes(path.read_bytes(), threshold=math.inf, cp_isolation=ENCODINGS)
    if not readings:
        raise UserError(f"{path} is not UTF-8, UTF-16 or Windows-1252 text; save it as CSV in UTF-8")
    encoded = str(min(readings, key=lambda text: ENCODINGS.index(text.encoding))).encode()
    del readings  # each is a copy of the whole file
    return list(io.TextIOWrapper(io.BytesIO(encoded), "utf-8"))


def read_table(path: Path, columns: Sequence[str], has_header: bool = True) -> Table:
    return parse_table(path, read_lines(path), columns, has_header)


def parse_table(path: Path, lines: list[str], columns: Sequence[str], has_header: bool = True) -> Table:
    """The rows under the first line that names all of `columns`. Without a header, those are the first ones."""
    if not (header := find_header(lines, columns) if has_header else Header(0, "\t")):
        raise UserError(f"{path} needs a header with the columns {', '.join(columns)}, separated by tabs or commas")
    skipped, separator = header
    reader = csv.reader(lines[skipped:], delimiter=separator, skipinitialspace=True, strict=True)
    try:
        table = Table(path, [cell.strip() for cell in (next(reader) if has_header else columns)], [], [])
        names = Counter(fold(name) for name in table.header if name)
        if repeated := [name for name, times in names.items() if times > 1]:
            raise table.error(skipped + 1, f"the column {repeated[0]} appears twice")
        strip = lru_cache(CELLS_SHARED)(str.strip)
        for raw in reader:
            if any(row := [*map(strip, raw)]) and row != table.header:
                table.lines.append(skipped + reader.line_num)
                table.rows.append(row)
    except csv.Error as error:
        raise UserError(f"{path} has a stray quotation mark or is not a table: {error}") from None
    has_suffixes = any(AUDIO_FILE.search(cell) for row in table.rows[:TITLE_LINES] for cell in row)

    @cache
    def notes_are_clear() -> bool:
        """Where names have spaces and no suffix, a note cannot be told from a clip with no events."""
        return has_suffixes or not any(PROSE.search(row[0]) for row in table.rows if any(row[1:]))

    while has_header and len(table.rows) > 1 and _is_footer(table.rows[-1], has_suffixes, notes_are_clear):
        log.info("%s, line %d: skipped as a total or a note", path, table.lines.pop())
        table.rows.pop()
    width = max(index for index, name in enumerate(table.header) if name) + 1
    del table.header[width:]
    for line, row in zip(table.lines, table.rows, strict=True):
        if has_header and any(row[width:]):
            raise table.error(line, f"more cells than the header's {width}; quote cells that hold {separator!r}")
        # A heading or a subtotal would pass for a clip.
        is_suspect = (not any(row[1:]) or TOTAL.match(row[0])) if has_suffixes else len(row) == 1
        if is_suspect and width > 1 and not any(map(AUDIO_FILE.search, row)):
            raise table.error(line, f"{row[0]!r} is not a row of the table; if it is a file, give its suffix")
        if len(row) != width:
            row[:] = row[:width] + [""] * (width - len(row))
    for column in columns:
        table.has(column)
    return table


def find_header(lines: list[str], columns: Sequence[str]) -> Header | None:
    """A line with the columns' own names counts before one with their other names."""
    for has_column in (lambda cells, column: fold(column) in cells, _places):
        for number, line in enumerate(lines[:TITLE_LINES]):
            for separator in SEPARATORS:
                with suppress(csv.Error):
                    cells = [*map(fold, next(csv.reader([line], delimiter=separator, skipinitialspace=True)))]
                    if all(has_column(cells, column) for column in columns):
                        return Header(number, separator)
    return None


def _places(folded_header: list[str], column: str) -> list[int]:
    if fold(column) in folded_header:
        return [folded_header.index(fold(column))]
    pattern = OTHER_NAMES.get(column)
    return [index for index, name in enumerate(folded_header) if pattern and re.fullmatch(pattern, name)]


def _is_footer(row: list[str], has_suffixes: bool, notes_are_clear: Callable[[], bool]) -> bool:
    """Whether the last row is a total or a note that cannot be taken for a clip."""
    if any(map(AUDIO_FILE.search, row)):
        return False
    text, *others = filter(None, row)
    if TOTAL.match(text) if has_suffixes else TOTAL.fullmatch(text.rstrip(": ")):
        return True
    return not others and PROSE.search(text) is not None and notes_are_clear()


def as_text(cell: str, guard: str = "'") -> str:
    """With the `guard` before it, if a spreadsheet would take it for a formula."""
    return guard + cell if FORMULA.match(cell) else cell


def write_table(path: Path, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    with replacing(path) as draft, draft.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file, delimiter="\t", lineterminator="\n")
        writer.writerow(header)
        writer.writerows(rows)
