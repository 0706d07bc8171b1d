"""A program that prints a workbook's sheets as JSON, each with its rows as tab-separated lines.

The library fills in every cell up to the farthest one, and copies a shared text into each cell that has it. So a
small workbook can take gigabytes, and only a process of its own can be held to a limit.
"""

import csv
import datetime
import io
import json
import resource
import sys
from pathlib import Path
from typing import Any

MEMORY_BYTES = 2**31
MOST_CELLS = 20_000_000
TOO_LARGE = 3  # the exit status


def _text(cell: Any) -> str:
    """Return a cell as text. A line break becomes a space, so that each row stays on one line."""
    if isinstance(cell, str):
        return " ".join(cell.splitlines())
    if isinstance(cell, float):
        return f"{cell:.15g}"  # A spreadsheet shows as many digits.
    if isinstance(cell, datetime.timedelta):
        return (
            str(cell.total_seconds()) if cell.days < 0 else "{:.0f}:{:09.6f}".format(*divmod(cell.total_seconds(), 60))
        )
    return str(getattr(cell, "value", cell))  # An error's value is its text, such as #REF!.


def _lines(sheet: Any, has_merges: bool, room: float) -> list[str]:
    if sheet.end and (sheet.end[0] + 1) * (sheet.end[1] + 1) > MOST_CELLS:
        sys.exit(TOO_LARGE)
    rows = sheet.to_python(skip_empty_area=False, preserve_errors=True)
    for (top, left), (bottom, right) in sheet.merged_cell_ranges if has_merges else ():
        # A name that is merged down over several rows holds for each of them.
        if left == right and top < len(rows) and left < len(rows[top]):
            for row in rows[top : bottom + 1]:
                row[left] = rows[top][left]
    text = io.StringIO()
    writer = csv.writer(text, delimiter="\t", lineterminator="\n")
    for row in rows:
        writer.writerow(map(_text, row))
        if text.tell() > room:
            sys.exit(TOO_LARGE)
    return text.getvalue().splitlines(keepends=True)


def main(path: Path, room: float) -> None:
    """Print the workbook's sheets. `room` is the most characters that they may hold together."""
    from python_calamine import CalamineError, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    soft, hard = resource.getrlimit(resource.RLIMIT_DATA)
    if soft == resource.RLIM_INFINITY or soft > MEMORY_BYTES:
        resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_BYTES, hard))
    sheets, has_merges = [], path.suffix.lower() != ".ods"
    try:
        workbook = CalamineWorkbook.from_path(path)
        for about in workbook.sheets_metadata:
            if about.typ == SheetTypeEnum.WorkSheet:
                lines = _lines(workbook.get_sheet_by_name(about.name, load_merged_cells=has_merges), has_merges, room)
                room -= sum(map(len, lines))
                sheets.append((about.name, about.visible == SheetVisibleEnum.Visible, lines))
    except CalamineError as error:
        sys.exit(TOO_LARGE if "limit exceeded" in str(error) else str(error))
    except MemoryError:
        sys.exit(TOO_LARGE)
    print(json.dumps(sheets))


if __name__ == "__main__":
    name, characters = json.load(sys.stdin)
    main(Path(name), characters)
