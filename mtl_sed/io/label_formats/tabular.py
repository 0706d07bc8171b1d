"""Events in delimited text or a workbook: telling the kinds of table apart, and reading each."""

import re
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

from mtl_sed.core.errors import UserError
from mtl_sed.io.label_formats import headerless
from mtl_sed.io.label_formats.columns import columns_by_header, find_event_header, names_audio
from mtl_sed.io.label_formats.marks import LabelFile, Mark, NotLabels
from mtl_sed.io.label_formats.raven import RavenReader, is_raven_header
from mtl_sed.io.label_formats.rows import RowReader, add_folders, with_soft_labels
from mtl_sed.io.label_settings import LabelSettings
from mtl_sed.io.label_text import Text, read_lines
from mtl_sed.io.search import suffix_of
from mtl_sed.io.tables import Header, parse_table, read_texts

HEAD_BYTES = 2**16  # room for a header and any lines above it
WHOLLY_QUOTED = re.compile(r'"([^"]|"")*" *')


def read_tabular(file: LabelFile) -> Iterator[Mark]:
    texts = read_texts(file.path, file.settings, partial(_start, settings=file.settings))
    has_several = len(texts) > 1
    for sheet in list(texts):
        # Sheets that name no audio can be told apart only by their own names.
        yield from _marks(replace(file, own_name=sheet) if has_several else file, texts.pop(sheet))


def lists_its_audio(path: Path, settings: LabelSettings) -> bool:
    """Return whether a text file names the audio in each row, like DCASE's tables. Raven's tables do not count."""
    if isinstance(settings.columns, tuple):
        return "filename" in settings.columns
    lines = read_lines(path, settings, HEAD_BYTES).lines
    header = find_event_header(lines, settings)
    return bool(header and not is_raven_header(lines[header.skipped]) and names_audio(lines, header, settings))


def _start(lines: list[str], settings: LabelSettings) -> Header | None:
    if settings.columns and isinstance(settings.columns, tuple):
        return headerless.first_row(lines, settings.columns)
    return find_event_header(lines, settings)


def _marks(file: LabelFile, text: Text) -> Iterator[Mark]:
    settings, is_sheet = file.settings, bool(text.origin.part)
    listed = settings.columns if isinstance(settings.columns, tuple) else None
    if not any(map(str.strip, text.lines)) and (listed or suffix_of(file.path) == "txt"):
        return iter([] if listed and "filename" in listed else [file.labelled()])
    if listed:
        return headerless.read_in_order(file, _with_quotes_kept(text), listed)
    if header := find_event_header(text.lines, settings):
        is_raven = is_raven_header(text.lines[header.skipped])
        table = parse_table(_with_quotes_kept(text) if is_raven else text, header, file.problems)
        columns = columns_by_header(table, settings, is_raven)
        if is_raven:
            return RavenReader(file, table, columns).marks() if table.rows else iter([file.labelled()])
        add_folders(table, columns)
        return RowReader(file, table, with_soft_labels(file, table, columns)).marks()
    if not is_sheet and (roles := headerless.known_order(text.lines)):
        return headerless.read_in_order(file, _with_quotes_kept(text), roles)
    raise (NotLabels if is_sheet else UserError)(headerless.why_unclear(file, text))


def _with_quotes_kept(text: Text) -> Text:
    """Quote the cells whose quotation marks are literal. Audacity and Raven write `"who" call` without escaping it."""

    def quoted(cell: str) -> str:
        is_literal = cell.lstrip().startswith('"') and cell.count('"') > 1 and not WHOLLY_QUOTED.fullmatch(cell.strip())
        return '"' + cell.strip().replace('"', '""') + '"' if is_literal else cell

    lines = ["\t".join(map(quoted, line.split("\t"))) if '"' in line and "\t" in line else line for line in text.lines]
    return text._replace(lines=lines)
