"""Errors that the user can fix."""

from collections.abc import Iterable
from difflib import get_close_matches

NEW_FOLDER = "name another run_dir (for a sweep, another sweep_dir)"


class UserError(Exception):
    """An error that the user can fix. Its message names the file, row or key at fault."""


def some(items: Iterable[object], limit: int = 5, separator: str = ", ") -> str:
    """Join the first few items and a count of the rest, for a message."""
    texts = [str(item) for item in items]
    rest = [f"and {len(texts) - limit} more"] if len(texts) > limit else []
    return separator.join(texts[:limit] + rest)


def nearest(word: str, known: Iterable[str], likeness: float = 0.7) -> str | None:
    """Return the known word that is most like a misspelt one, or None if none is close."""
    by_lower_case = {name.lower(): name for name in known}
    return next(map(by_lower_case.get, get_close_matches(word.lower(), by_lower_case, 1, likeness)), None)


def require_format(found: object, supported: int, source: object) -> None:
    if found != supported:
        raise UserError(f"{source} has format version {found}, and this release of mtl-sed reads version {supported}")
