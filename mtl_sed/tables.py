"""Delimited text as people save it: any usual separator, header case or column order, titles and empty rows."""

import csv
import io
import math
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from mtl_sed.errors import UserError
from mtl_sed.files import replacing
from mtl_sed.labels import clip_name

SEPARATORS = "\t;,|"
TITLE_LINES = 30


def fold(name: str) -> str:
    """What is left of a column name or label once case and spacing are ignored."""
    return re.sub(r"[\s_-]+", "_", name.strip().casefold())


@dataclass
class Table:
    path: Path
    header: list[str]
    lines: list[int]  # where each row stands in the file
    rows: list[list[str]]
    decimal_mark: str | None = None

    def cells(self, *columns: str) -> Iterator[tuple[int, list[str]]]:
        """Each row's line number and its cells in the named columns."""
        folded = [fold(name) for name in self.header]
        indices = [folded.index(fold(column)) for column in columns]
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


def read_table(path: Path, columns: Sequence[str], has_header: bool = True) -> Table:
    """Read the rows under the first line that names all of `columns`. Without a header, those are the first ones."""
    try:
        lines = list(io.StringIO(path.read_text(encoding="utf-8-sig")))
        skipped, separator = _find_header(path, lines, columns) if has_header else (0, "\t")
        reader = csv.reader(lines[skipped:], delimiter=separator, skipinitialspace=True, strict=True)
        table = Table(path, [cell.strip() for cell in (next(reader) if has_header else columns)], [], [])
        names = [fold(name) for name in table.header if name]
        if repeated := [name for name in names if names.count(name) > 1]:
            raise table.error(skipped + 1, f"the column {repeated[0]} appears twice")
        width = max(index for index, name in enumerate(table.header) if name) + 1
        for raw in reader:
            row, line = [cell.strip() for cell in raw], skipped + reader.line_num
            if not any(row) or row == table.header:
                continue
            if has_header and any(row[width:]):
                raise table.error(line, f"more cells than the header's {width}; quote cells that hold {separator!r}")
            if len(row) == 1 < width and clip_name(row[0]) == row[0]:  # a note, which would pass for a clip's name
                raise table.error(line, f"{row[0]!r} is not a row of the table")
            table.lines.append(line)
            table.rows.append(row[:width] + [""] * (width - len(row)))
        del table.header[width:]
    except UnicodeDecodeError:
        raise UserError(f"{path} is not UTF-8 text; save it as UTF-8") from None
    except csv.Error as error:
        raise UserError(f"{path} has a stray quotation mark or is not a table: {error}") from None
    return table


def _find_header(path: Path, lines: list[str], columns: Sequence[str]) -> tuple[int, str]:
    wanted = {fold(column) for column in columns}
    for number, line in enumerate(lines[:TITLE_LINES]):
        for separator in SEPARATORS:
            if wanted <= {fold(cell) for cell in next(csv.reader([line], delimiter=separator, skipinitialspace=True))}:
                return number, separator
    raise UserError(f"{path} needs a header with the columns {', '.join(columns)}, separated by tabs or commas")


def write_table(path: Path, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    with replacing(path) as draft, draft.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file, delimiter="\t", lineterminator="\n")
        writer.writerow(header)
        writer.writerows(rows)
