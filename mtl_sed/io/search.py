"""Finding a user's files."""

import os
from collections.abc import Container
from pathlib import Path

from mtl_sed.core.errors import UserError, some


def files_under(folder: Path, suffixes: Container[str]) -> list[Path]:
    """List the files with these `suffixes` (lower case, no dot) at any depth and through links, except hidden ones."""
    found, unreadable = search(folder)
    require_readable(unreadable)
    return [path for path in found if suffix_of(path) in suffixes and not is_hidden(path)]


def search(folder: Path) -> tuple[list[Path], list[OSError]]:
    """Return every file outside hidden folders, and an error for each folder that cannot be listed."""
    found, visited = [], set()
    unreadable: list[OSError] = []
    for parent, folders, names in os.walk(folder, onerror=unreadable.append, followlinks=True):
        if (real := os.path.realpath(parent)) in visited:
            folders.clear()
            continue
        visited.add(real)
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        found += [Path(parent, name) for name in sorted(names)]
    return found, unreadable


def require_readable(unreadable: list[OSError]) -> None:
    if unreadable:
        problems = some(f"{error.filename} ({error.strerror})" for error in unreadable)
        raise UserError(f"these folders cannot be read, so files may be missing: {problems}")


def suffix_of(path: Path) -> str:
    return path.suffix[1:].lower()


def is_hidden(path: Path) -> bool:
    return path.name.startswith(".")
