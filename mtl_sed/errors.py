"""Failures that the user can mend."""

from collections.abc import Iterable


class UserError(Exception):
    """Its message names the file, row or key at fault."""


def some(items: Iterable[object], limit: int = 5, separator: str = ", ") -> str:
    """The first few items and a count of the rest, for a message."""
    texts = [str(item) for item in items]
    rest = [f"and {len(texts) - limit} more"] if len(texts) > limit else []
    return separator.join(texts[:limit] + rest)


def require_format(found: object, supported: int, source: object) -> None:
    if found != supported:
        raise UserError(f"{source} has format version {found}, and this release of mtl-sed reads version {supported}")
