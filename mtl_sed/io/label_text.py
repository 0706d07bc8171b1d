"""The text of a label file, and how a message names a place in it."""

import io
import logging
import math
import re
from pathlib import Path
from typing import NamedTuple

import charset_normalizer
from charset_normalizer.utils import iana_name

from mtl_sed.core.errors import UserError
from mtl_sed.io.label_settings import LabelSettings

log = logging.getLogger(__name__)

LARGEST_MEGABYTES = 100
UNICODE = ["utf_8", "utf_16"]
WESTERN = "cp1252"
ACCENTED_WORD = re.compile(r"[A-Za-z]{0,20}[¡-ÿ][A-Za-z¡-ÿ]{0,20}")
ONLY_ACCENTS = re.compile(r"\b[À-ÿ]{3,40}\b")  # No Western language has such words.


class Origin(NamedTuple):
    """A file, or a sheet or tier of one, and the unit by which messages count places in it, such as lines."""

    path: Path
    part: str = ""
    unit: str = "line"

    def __str__(self) -> str:
        return f"{self.path}, {self.part}" if self.part else str(self.path)

    def place(self, number: int) -> str:
        return f"{self}, {self.unit} {number}"

    def error(self, number: int, problem: str) -> UserError:
        return UserError(f"{self.place(number)}: {problem}")


class Text(NamedTuple):
    origin: Origin
    lines: list[str]


def require_small(path: Path, size: int, state: str = "is") -> None:
    if size > LARGEST_MEGABYTES * 1e6:
        raise UserError(f"{path} {state} larger than the {LARGEST_MEGABYTES} MB that a label file may be")


def read_text(path: Path, settings: LabelSettings, most_bytes: int = -1) -> str:
    """Return a file's whole text, or only the whole lines within its first `most_bytes`."""
    require_small(path, path.stat().st_size)
    with path.open("rb") as file:
        data = file.read(most_bytes)
    if len(data) == most_bytes and (end := data.rfind(b"\n")) > 0:
        data = data[: end + end % 2]  # UTF-16 needs an even length.
    encodings = [*UNICODE, iana_name(settings.encoding or WESTERN, strict=False)]
    # The library's own ranking takes some UTF-8 for Windows-1252, and cannot tell code pages apart in a short table.
    readings = charset_normalizer.from_bytes(data, threshold=math.inf, cp_isolation=encodings)
    remedy = f"save it as UTF-8, or name its encoding, as in {settings.typed('encoding', 'cp1251')} for Cyrillic"
    if not readings:
        raise UserError(f"{path} is not UTF-8, UTF-16 or {settings.encoding or 'Windows-1252'} text; {remedy}")
    reading = min(readings, key=lambda text: encodings.index(text.encoding))
    if reading.encoding == WESTERN and not settings.encoding:
        if word := ONLY_ACCENTS.search(str(reading)):
            raise UserError(f"{path} is not UTF-8, and as Windows-1252 it reads {word[0]!r}; {remedy}")
        if word := ACCENTED_WORD.search(str(reading)):
            log.info("%s is read as Windows-1252. If %r is wrong, %s.", path, word[0], remedy)
    return str(reading)


def read_lines(path: Path, settings: LabelSettings, most_bytes: int = -1) -> Text:
    # A StringIO would hold four bytes for each letter.
    data = read_text(path, settings, most_bytes).encode()
    return Text(Origin(path), list(io.TextIOWrapper(io.BytesIO(data), "utf-8")))
