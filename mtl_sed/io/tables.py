"""Delimited text as people save it: any usual separator, header or column order, with titles, totals and notes."""

import csv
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

import numpy as np

from mtl_sed.core.errors import UserError
from mtl_sed.core.labels import AUDIO_SUFFIXES
from mtl_sed.io.files import replacing
from mtl_sed.io.label_settings import DEFAULTS, ROLES, LabelSettings
from mtl_sed.io.label_text import Origin, Text, read_lines
from mtl_sed.io.problems import Problems, gathering
from mtl_sed.io.search import suffix_of
from mtl_sed.io.workbooks import WORKBOOK_SUFFIXES, read_sheets

log = logging.getLogger(__name__)

SEPARATORS = "\t;,|"
TABLE_SUFFIXES = {"tsv", "csv", "txt"}
NOT_TABLES = {"numbers", "json"}
TITLE_LINES = 30
CELLS_SHARED = 10_000  # a cell that equals one of this many recent ones, as names and labels do, is stored once
_SECONDS = r"(_?time)?_?([(\[]?(s|secs?|seconds)[)\]]?)?"
_LABEL = r"(event_|sound_)?(label|class)|event|sound|annotation|species|common_name|category"
OTHER_NAMES = {  # patterns for each column's other names, after `fold`
    "filename": r"(audio_?|sound_?)?(file_?(name|path)?|path)|audio",
    "onset": rf"(onset|start|begin){_SECONDS}",
    "offset": rf"(offset|end|stop){_SECONDS}",
    "duration": rf"(duration|length){_SECONDS}",
    "event_label": _LABEL,
    "event_labels": rf"{_LABEL}|tags?|labels|classes|events",
    "scene_label": "scene",
}
ROLE_OF = {"event_label": "label", "event_labels": "tags", "scene_label": "scene"}  # in the setting `columns`
FULL_WIDTH = {code + 0xFEE0: code for code in range(0x21, 0x7F)}  # ASCII as East Asian keyboards type it
TOTAL = re.compile(r"((grand|sub)[ -]?)?(totals?|totale|totaal|sum|summe|somme|gesamt|mean|average)\b", re.I)
PROSE = re.compile(r" |:$|^[#*]")
FORMULA = re.compile(r"\s*[=+\-@]")
AUDIO_FILE = re.compile(rf"[^\s.]\.({'|'.join(AUDIO_SUFFIXES)})$", re.I)


def fold(name: str) -> str:
    """Normalise a column name or label, so that case, spacing and character width make no difference."""
    return re.sub(r"[\s_-]+", "_", unicodedata.normalize("NFC", name).translate(FULL_WIDTH).strip().casefold())


@dataclass
class Table:
    origin: Origin
    header: list[str]
    lines: list[int]  # where each row stands in the file
    rows: list[list[str]]
    decimal_mark: str | None = None

    def choose(self, places: Sequence[int], role: str, settings: LabelSettings) -> int | None:
        """Choose among the columns that could have a role, or ask the user. An empty one counts only if all are."""
        filled = [place for place in places if any(row[place] for row in self.rows)]
        if len(filled) > 1:
            names = " or ".join(repr(self.header[place]) for place in filled)
            setting = settings.choosing(**{role: self.header[filled[0]]})
            raise UserError(f"{self.origin}: {names} could be the column of the {role}; choose as in {setting}")
        return next(iter(filled or places), None)

    def places(self, *columns: str) -> list[int]:
        places = {fold(name): index for index, name in reversed([*enumerate(self.header)])}
        return [places[fold(column)] for column in columns]

    def cells(self, *columns: str) -> Iterator[tuple[int, list[str]]]:
        """Yield each row's line number and its cells in the named columns."""
        indices = self.places(*columns)
        for line, row in zip(self.lines, self.rows, strict=True):
            yield line, [row[index] for index in indices]

    def error(self, line: int, problem: str) -> UserError:
        return self.origin.error(line, problem)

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
        """Return the named columns as numbers, (rows, columns)."""
        with suppress(ValueError):  # a clean table converts in one call; going cell by cell finds what is wrong
            values = np.array([cells for _, cells in self.cells(*columns)], np.float64)
            if np.isfinite(values).all():
                return values
        return np.array([list(map(partial(self.number, line), columns, cells)) for line, cells in self.cells(*columns)])


class Header(NamedTuple):
    skipped: int  # the lines above it
    separator: str
    names: Sequence[str] = ()  # of the columns, for a table that starts with its first row


def read_table(
    path: Path, columns: Sequence[str], has_header: bool = True, settings: LabelSettings = DEFAULTS
) -> Table:
    """Read the rows under the first line that names all `columns`. Without a header, they are the first columns."""
    with gathering() as problems:
        if not has_header:
            return parse_table(read_lines(path, settings), Header(0, "\t", columns), problems)
        table, *others = read_tables(path, columns, settings, problems)
        if others:
            raise UserError(f"{path} has this table on several sheets; put its rows on one")
    return table


def read_tables(path: Path, columns: Sequence[str], settings: LabelSettings, problems: Problems) -> Iterator[Table]:
    """Yield a file's one table, or those on a workbook's chosen sheets. Matching headers are renamed to `columns`."""
    for text in read_texts(path, settings, partial(find_header, columns=columns, settings=settings)).values():
        if not (header := find_header(text.lines, columns, settings)):
            roles = [role for column in columns if (role := ROLE_OF.get(column, column)) in ROLES]
            other = f"; if they have other names, give those as in {settings.choosing(**dict.fromkeys(roles, 'NAME'))}"
            needs = f"needs a header with the columns {', '.join(columns)}, separated by tabs or commas"
            raise UserError(f"{text.origin} {needs}{other if len(roles) == len(columns) else ''}")
        table = parse_table(text, header, problems)
        folded = [*map(fold, table.header)]
        for column in columns:
            place = table.choose(_places(folded, column, settings), ROLE_OF.get(column, column), settings)
            table.header = [
                column if index == place else "" if fold(name) == fold(column) else name
                for index, name in enumerate(table.header)
            ]
        yield table


def read_texts(path: Path, settings: LabelSettings, fits: Callable[[list[str]], object]) -> dict[str, Text]:
    """Return a workbook's sheets whose lines satisfy `fits`, by name, or else a text file's lines under ""."""
    if suffix_of(path) in NOT_TABLES:
        raise UserError(f"{path} is not a table in plain text; save it as CSV or TSV")
    if suffix_of(path) in WORKBOOK_SUFFIXES:
        return read_sheets(path, settings, fits)
    return {"": read_lines(path, settings)}


def parse_table(text: Text, header: Header, problems: Problems) -> Table:
    """Parse the lines into a table. A row that does not fit is left out, and added to the `problems`."""
    (origin, lines), (skipped, separator, given_names) = text, header
    has_header = not given_names
    reader = csv.reader(lines[skipped:], delimiter=separator, skipinitialspace=True, strict=True)
    try:
        table = Table(origin, [cell.strip() for cell in given_names or next(reader)], [], [])
        names = Counter(fold(name) for name in table.header if name)
        if repeated := [name for name, times in names.items() if times > 1]:
            raise table.error(skipped + 1, f"the column {repeated[0]} appears twice")
        strip = lru_cache(CELLS_SHARED)(str.strip)
        for raw in reader:
            if any(row := [*map(strip, raw)]) and row != table.header:
                table.lines.append(skipped + reader.line_num)
                table.rows.append(row)
    except csv.Error as error:
        raise origin.error(skipped + reader.line_num, f"a stray quotation mark, or no table ({error})") from None
    has_suffixes = any(AUDIO_FILE.search(cell) for row in table.rows[:TITLE_LINES] for cell in row)

    @cache
    def notes_are_clear() -> bool:
        """Return whether a note can be told from a clip with no events. Names with spaces need a suffix."""
        return has_suffixes or not any(PROSE.search(row[0]) for row in table.rows if any(row[1:]))

    while has_header and len(table.rows) > 1 and _is_footer(table.rows[-1], has_suffixes, notes_are_clear):
        log.info("%s: skipped as a total or a note", origin.place(table.lines.pop()))
        table.rows.pop()
    width = max(index for index, name in enumerate(table.header) if name) + 1
    del table.header[width:]
    faulty = set()
    for line, row in zip(table.lines, table.rows, strict=True):
        # A heading or a subtotal would pass for a clip.
        is_suspect = (not any(row[1:]) or TOTAL.match(row[0])) if has_suffixes else len(row) == 1
        if has_header and any(row[width:]):
            problem = f"more cells than the header's {width}; quote cells that hold {separator!r}"
        elif is_suspect and width > 1 and not any(map(AUDIO_FILE.search, row)):
            problem = f"{row[0]!r} is not a row of the table; if it is a file, give its suffix"
        else:
            if len(row) != width:
                row[:] = row[:width] + [""] * (width - len(row))
            continue
        problems.add(table.error(line, problem))
        faulty.add(line)
    if faulty:
        table.rows = [row for line, row in zip(table.lines, table.rows, strict=True) if line not in faulty]
        table.lines = [line for line in table.lines if line not in faulty]
    return table


def first_rows(lines: list[str]) -> Iterator[tuple[Header, list[str]]]:
    """Yield each line at which a table might start, split into cells by each separator in turn."""
    for number, line in enumerate(lines[:TITLE_LINES]):
        for separator in SEPARATORS:
            with suppress(csv.Error):
                cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True))
                yield Header(number, separator), [cell.strip() for cell in cells]


def find_header(lines: list[str], columns: Sequence[str], settings: LabelSettings = DEFAULTS) -> Header | None:
    """Find the line that names all `columns`. A line with their exact names wins over one with other names."""
    for has_column in (lambda cells, column: fold(column) in cells, partial(_places, settings=settings)):
        for header, cells in first_rows(lines):
            folded = [*map(fold, cells)]
            if all(has_column(folded, column) for column in columns):
                return header
    return None


def places_named(folded_header: list[str], column: str) -> list[int]:
    """Return the index of the column with exactly this name, or else of all that have one of its other names."""
    own = [index for index, name in enumerate(folded_header) if name == fold(column)]
    pattern = OTHER_NAMES.get(column)
    return own or [index for index, name in enumerate(folded_header) if pattern and re.fullmatch(pattern, name)]


def _places(folded_header: list[str], column: str, settings: LabelSettings) -> list[int]:
    """Return the column that the user chose for this role, or else those that have a usual name for it.

    One setting serves all of a dataset's tables, so a table may lack the chosen name.
    """
    chosen = settings.headers.get(ROLE_OF.get(column, column))
    if chosen and fold(chosen) in folded_header:
        return [folded_header.index(fold(chosen))]
    return places_named(folded_header, column)


def _is_footer(row: list[str], has_suffixes: bool, notes_are_clear: Callable[[], bool]) -> bool:
    """Return whether the last row is a total or a note, and cannot be a clip."""
    if any(map(AUDIO_FILE.search, row)):
        return False
    text, *others = filter(None, row)
    if TOTAL.match(text) if has_suffixes else TOTAL.fullmatch(text.rstrip(": ")):
        return True
    return not others and PROSE.search(text) is not None and notes_are_clear()


def as_text(cell: str, guard: str = "'") -> str:
    """Put the `guard` before a cell that a spreadsheet would take for a formula."""
    return guard + cell if FORMULA.match(cell) else cell


def write_table(path: Path, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    with replacing(path) as draft, draft.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file, delimiter="\t", lineterminator="\n")
        writer.writerow(header)
        writer.writerows(rows)
