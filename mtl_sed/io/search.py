"""Finding a user's files."""

import os
from collections.abc import Container
from pathlib import Path

from mtl_sed.core.errors import UserError, some


def files_under(folder: Path, suffixes: Container[str]) -> list[Path]:
    """At any depth and through links, without hidden files. `suffixes` are in lower case and have no dot."""
    found, unreadable = search(folder, suffixes)
    if unreadable:
        problems = some(f"{error.filename} ({error.strerror})" for error in unreadable)
        raise UserError(f"these folders cannot be read, so files may be missing: {problems}")
    return found


def search(folder: Path, suffixes: Container[str]) -> tuple[list[Path], list[OSError]]:
    """The files that `files_under` gives, and an error for each folder that cannot be listed."""
    found, visited = [], set()
    unreadable: list[OSError] = []
    for parent, folders, names in os.walk(folder, onerror=unreadable.append, followlinks=True):
        if (real := os.path.realpath(parent)) in visited:
            folders.clear()
            continue
        visited.add(real)
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        visible = (Path(parent, name) for name in sorted(names) if not name.startswith("."))
        found += [path for path in visible if path.suffix[1:].lower() in suffixes]
    return found, unreadable
