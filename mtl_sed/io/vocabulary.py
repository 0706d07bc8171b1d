"""Turning the labels in a user's files into classes: their spelling, and the names that the user gives them."""

import logging
import unicodedata
from collections.abc import Iterable
from pathlib import Path

from mtl_sed.core.errors import UserError, nearest, some
from mtl_sed.io.label_settings import DEFAULTS, LabelSettings
from mtl_sed.io.label_text import Origin
from mtl_sed.io.problems import gathering
from mtl_sed.io.tables import Header, Table, first_rows, fold, parse_table, read_texts

log = logging.getLogger(__name__)

ANY_OTHER = "*"


class Vocabulary:
    """Maps each label to its class. If no classes are given, it collects them, and refuses two spellings of one."""

    def __init__(self, classes: Iterable[str] | None = None, settings: LabelSettings = DEFAULTS) -> None:
        self._is_open = classes is None
        self._classes = {fold(name): name for name in classes or ()}
        self._first_places: dict[str, str] = {}
        self._unpunctuated: dict[str, str] = {}
        self._seen: dict[str, str | UserError] = {}
        self._settings = settings
        pairs = _read_renames(settings.rename, settings) if isinstance(settings.rename, Path) else settings.rename or {}
        self._renames: dict[str, str | None] = {fold(new): new for new in pairs.values() if new}
        self._renames |= {fold(old): new or None for old, new in pairs.items()}
        self._renamed: dict[str, str | None] = {}
        self._to_ignore = {*map(fold, settings.ignore)}
        self._ignored: set[str] = set()

    def __len__(self) -> int:
        return len(self._classes)

    @property
    def only_class(self) -> str | None:
        """The class, if exactly one was given, or else None."""
        return None if self._is_open or len(self) != 1 else next(iter(self._classes.values()))

    def renamed(self, label: str) -> str | None:
        """Apply the `rename` setting to a label. Return None for a label that is dropped or ignored."""
        if label not in self._renamed:
            name = self._renames.get(fold(label), self._renames.get(ANY_OTHER, label))
            if self._to_ignore and self._to_ignore & {fold(label), fold(name or "")}:
                self._ignored.add(label)
                name = None
            self._renamed[label] = name and _plain(name)
        return self._renamed[label]

    def ignores(self, label: str) -> bool:
        """Return whether the `ignore` setting lists this label, by its own name or by its new one."""
        return self.renamed(label) is None and label in self._ignored

    def spelt(self, label: str) -> str:
        """Return the label in its class's spelling, or unchanged if it matches no class."""
        return self._classes.get(fold(label), label)

    def mention_unused(self) -> None:
        """Warn about names in `rename` and `ignore` that match no label, and so are probably misspelt.

        A table of renames is not checked, since it may well cover more classes than the labels have.
        """
        met, renames = {*map(fold, self._renamed)}, self._settings.rename
        new_names = {fold(self._renames.get(key, self._renames.get(ANY_OTHER)) or "") for key in met}
        typed = renames if isinstance(renames, dict) else {}
        unused = [(old, "rename") for old in typed if old != ANY_OTHER and fold(old) not in met]
        unused += [(name, "ignore") for name in self._settings.ignore if fold(name) not in met | new_names]
        for name, verb in unused:
            meant = nearest(name, self._renamed)
            log.warning("No label %r is there to %s%s.", name, verb, f"; perhaps you meant {meant!r}" if meant else "")

    def resolve(self, source: Origin | Table, line: int, label: str) -> str:
        if label not in self._seen:
            origin = source.origin if isinstance(source, Table) else source
            try:
                self._seen[label] = self._look_up(origin, line, _plain(label))
            except UserError as error:
                self._seen[label] = error
        # A faulty label is one problem, however many rows have it.
        if isinstance(found := self._seen[label], UserError):
            raise UserError(str(found))
        return found

    def _look_up(self, origin: Origin, line: int, label: str) -> str:
        key = fold(label)
        if not label:
            raise origin.error(line, "the label is empty")
        if self._is_open:
            if "\0" in label or "\n" in label:
                raise origin.error(line, f"the label {label!r} holds a line break or a NUL")
            first_place = self._first_places.setdefault(key, f"on {origin.unit} {line} of {origin.path.name}")
            if (other := self._classes.setdefault(key, label)) != label:
                raise origin.error(line, f"{label!r} is spelt {other!r} {first_place}; use one spelling")
            if (other := self._unpunctuated.setdefault(key.rstrip(".,;:") or key, label)) != label:
                log.warning("%s: %r is a class of its own beside %r.", origin.place(line), label, other)
        if key not in self._classes:
            raise origin.error(line, f"unknown label {label!r}; the classes are {some(self._classes.values(), 30)}")
        return self._classes[key]


def _plain(label: str) -> str:
    """Remove invisible differences: Unicode composition and non-breaking spaces."""
    return unicodedata.normalize("NFC", label).replace("\N{NO-BREAK SPACE}", " ")


def _read_renames(path: Path, settings: LabelSettings) -> dict[str, str | None]:
    """Read a table of labels and their classes, like AudioSet's. A header row is harmless, as it matches no label."""
    if not path.is_file():
        raise UserError(
            f"{path} does not exist; give a table, or names as in {settings.typed('rename', {'old': 'new'})}"
        )
    text, *_ = read_texts(path, settings, lambda lines: True).values()
    starts = (header for header, cells in first_rows(text.lines) if len(cells) > 1 and all(cells[:2]))
    if not (start := next(starts, None)):
        raise UserError(f"{path} needs two columns: a label, and the class that it becomes")
    pairs: dict[str, str | None] = {}
    with gathering() as problems:
        # A label with no class after it may lack the separator too.
        lines = [line.rstrip("\n") + start.separator if line.strip() else line for line in text.lines]
        table = parse_table(text._replace(lines=lines), Header(0, start.separator, ["#old", "#new", "#rest"]), problems)
        for line, (old, new, rest) in table.cells(*table.header):
            if rest:
                problems.add(table.error(line, "more cells than a label and its class"))
            elif pairs.setdefault(fold(old), new or None) != (new or None):
                problems.add(table.error(line, f"{old!r} has another class on an earlier line"))
    return pairs
