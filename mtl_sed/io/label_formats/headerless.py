"""Tables with no header: Audacity's label tracks, MAESTRO's soft labels, and any whose columns the user lists."""

import re
from collections.abc import Iterator, Sequence

from mtl_sed.core.errors import UserError
from mtl_sed.io.label_formats.columns import columns_in_order
from mtl_sed.io.label_formats.marks import LabelFile, Mark
from mtl_sed.io.label_formats.rows import PointReader
from mtl_sed.io.label_formats.times import NUMBER, is_time
from mtl_sed.io.label_settings import UNUSED
from mtl_sed.io.label_text import Text
from mtl_sed.io.tables import TITLE_LINES, Header, first_rows, parse_table

TRACK = ("onset", "offset", "label")
SOFT_LABELS = (*TRACK, "probability")
_NUMBER = r' *"?-?[\d.,]+([eE][+-]?\d+)?"? *'
TRACK_ROW = re.compile(rf"{_NUMBER}\t{_NUMBER}(\t[^\t]*)?\s*")
SOFT_ROW = re.compile(rf"{_NUMBER}\t{_NUMBER}\t *(?![\d.,]+\t)[^\t]+\t *\"?([01]([.,]\d*)?|[\d.,]+[eE]-\d+)\"?\s*")
REST = "(rest)"


def known_order(lines: list[str]) -> Sequence[str] | None:
    """Recognise the columns of an Audacity track or of MAESTRO's soft labels, or else return None.

    Commas are never guessed at: Sonic Visualiser, for one, puts a duration where others put the offset.
    """
    for pattern, roles in ((SOFT_ROW, SOFT_LABELS), (TRACK_ROW, TRACK)):
        if any(map(pattern.fullmatch, lines[:TITLE_LINES])):
            return roles
    return None


def first_row(lines: list[str], roles: Sequence[str]) -> Header | None:
    """Find the first line with a time in one of the time columns. Any lines above it are a title or a header."""
    places = [place for place, role in enumerate(roles) if role in ("onset", "offset", "duration")]
    for number in range(min(len(lines), TITLE_LINES)):
        # With decimal commas, a wrong separator can also give cells that look like times, but never more of them than
        # the right separator.
        found = {
            header.separator: sum(map(is_time, (cells[place] for place in places)))
            for header, cells in first_rows(lines[number : number + 1])
            if len(cells) > max(places)
        }
        if any(found.values()):
            names = ["" if role == UNUSED else role for role in roles]
            return Header(number, max(found, key=found.__getitem__), [*names, REST])
    return None


def read_in_order(file: LabelFile, text: Text, roles: Sequence[str]) -> Iterator[Mark]:
    # In a label track, a line that starts with a backslash holds the frequencies of the label above it.
    text = text._replace(lines=["" if line.lstrip(' "').startswith("\\") else line for line in text.lines])
    if not (header := first_row(text.lines, roles)):
        raise UserError(f"{text.origin} has no rows with the columns {', '.join(roles)}")
    table = parse_table(text, header, file.problems)
    del text
    for line, (rest,) in table.cells(REST):
        if rest:
            file.problems.add(table.error(line, f"more cells than its {', '.join(roles)}"))
    return PointReader(file, table, columns_in_order(table, file.settings)).marks()


def _has_header(lines: list[str], start: Header, cells: list[str]) -> bool:
    above = (row for header, row in first_rows(lines[: start.skipped]) if header.separator == start.separator)
    return any(sum(map(bool, row)) >= sum(map(bool, cells)) for row in above)


def why_unclear(file: LabelFile, text: Text) -> str:
    """Explain why a table cannot be read, and suggest a `columns` setting that is guessed from its first rows."""
    rows = ((header, cells) for header, cells in first_rows(text.lines) if sum(map(is_time, cells)) > 1)
    found = next(rows, None)
    if not found or _has_header(text.lines, *found):
        setting = file.settings.choosing(filename="NAME", onset="NAME", offset="NAME", label="NAME")
        needs = "needs a header with the columns filename, onset, offset, event_label"
        return f"{text.origin} {needs}; if they have other names, give those as in {setting}"
    header, cells = found
    first, *_, last = times = [place for place, cell in enumerate(cells) if is_time(cell)]
    words = [place for place, cell in enumerate(cells) if cell and not NUMBER.fullmatch(cell) and place not in times]
    roles = dict.fromkeys(range(max(times + words) + 1), UNUSED) | {first: "onset"}
    roles |= {place: "filename" for place in words[:1] if place < first}
    roles |= {place: "label" for place in words[-1:] if place > first}
    # Sonic Visualiser's regions have a value between the time and the duration.
    end = last if len(times) == 3 and last == first + 2 else times[1]
    by_end, by_length = (file.settings.typed("columns", [*(roles | {end: r}).values()]) for r in ("offset", "duration"))
    return (
        f"{text.origin.place(header.skipped + 1)}: there is no header to say what the columns are, and {cells[end]} "
        f"could be an offset or a duration; list them as in {by_end} or {by_length}"
    )
