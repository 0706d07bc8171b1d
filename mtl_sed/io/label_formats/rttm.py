"""NIST's RTTM, in which each speaker and each kind of other sound is a class."""

from collections.abc import Iterator

from mtl_sed.core.errors import UserError
from mtl_sed.io.label_formats.marks import LabelFile, Mark, Row, Span, end_of
from mtl_sed.io.label_text import read_lines
from mtl_sed.io.tables import Table

LABEL_FIELDS = {"SPEAKER": 7, "NON-SPEECH": 6, "NON-LEX": 6}
UNKNOWN = "NOSCORE"
# Rows of these types describe words, sentences and speakers, and give no events.
OTHER_TYPES = {"SPKR-INFO", "SEGMENT", "NO_RT_METADATA", "LEXEME", "FILLER", "EDIT", "IP", "SU", "CB", "A/P"}


def read_rttm(file: LabelFile) -> Iterator[Mark]:
    origin, lines = read_lines(file.path, file.settings)
    table, is_empty = Table(origin, [], [], []), True
    for line, text in enumerate(lines, 1):
        if (fields := text.split()) and not fields[0].startswith((";", "#")):
            is_empty = False
            try:
                yield _mark(table, line, fields)
            except UserError as error:
                file.problems.add(error)
    if is_empty:
        yield file.labelled()


def _mark(table: Table, line: int, fields: list[str]) -> Mark:
    if (kind := fields[0].upper()) not in (*LABEL_FIELDS, UNKNOWN, *OTHER_TYPES):
        raise table.error(line, f"{fields[0]!r} is not a type of RTTM, as SPEAKER is")
    if not 8 <= len(fields) <= 10:
        raise table.error(line, f"{len(fields)} fields, where RTTM has 9 or 10; a name may hold no spaces")
    if kind in OTHER_TYPES:
        return Row(table.origin, line, fields[1], None)
    onset = table.number(line, "onset", fields[3])
    offset = end_of(onset, table.number(line, "duration", fields[4]))
    if kind == UNKNOWN:
        return Row(table.origin, line, fields[1], Span("", onset, offset, is_sure=False))
    label = fields[LABEL_FIELDS[kind]]
    return Row(table.origin, line, fields[1], Span("" if label.upper() == "<NA>" else label, onset, offset))
