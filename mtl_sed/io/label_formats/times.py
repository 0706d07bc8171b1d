"""Times in a table: seconds, milliseconds, or a clock's hours, minutes and seconds."""

import re
from collections.abc import Callable, Iterable
from functools import partial

from mtl_sed.io.tables import Table

CLOCK = re.compile(r"(?:(\d{1,6}):(?=[0-5]?\d:))?(\d{1,9}):([0-5]?\d(?:[.,]\d+)?)")
NUMBER = re.compile(r"[-+]?(\d+([.,]\d*)?|[.,]\d+)([eE][+-]?\d+)?")
THOUSANDS = re.compile(r"[1-9]\d{0,2}[.,]\d{3}")
TimeReader = Callable[[int, str], float]  # from a line's number and a cell to seconds


def is_time(text: str) -> bool:
    return bool(NUMBER.fullmatch(text) or CLOCK.fullmatch(text))


def time_reader(table: Table, column: str, in_milliseconds: bool = False) -> TimeReader:
    return partial(_seconds, table, column, 1000 if in_milliseconds else 1)


def _seconds(table: Table, column: str, per_second: int, line: int, text: str) -> float:
    if ":" not in text:
        return table.number(line, column, text) / per_second
    if not (clock := CLOCK.fullmatch(text)):
        raise table.error(line, f"{column} must be a number or a time such as 1:05.5 or 1:02:03.25, not {text!r}")
    hours, minutes, seconds = clock.groups("0")
    return round(3600 * int(hours) + 60 * int(minutes) + table.number(line, column, seconds), 9)


def require_plain_milliseconds(table: Table, places: Iterable[int]) -> None:
    """Refuse milliseconds such as 3,500, which may be 3.5 or 3500, unless another cell has a clear decimal mark."""
    first = None
    for place in places:
        for line, row in zip(table.lines, table.rows, strict=True):
            if THOUSANDS.fullmatch(cell := row[place]):
                first = first or (line, cell)
            elif NUMBER.fullmatch(cell) and not cell.isdigit():
                return
    if first:
        raise table.error(first[0], f"{first[1]!r} milliseconds is ambiguous; write it with no thousands separator")
