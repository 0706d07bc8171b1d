"""Finding a user's files."""

import os
from collections.abc import Container
from pathlib import Path


def files_under(folder: Path, suffixes: Container[str]) -> list[Path]:
    """At any depth and through links, without hidden files. `suffixes` are in lower case and have no dot."""
    found, visited = [], set()
    for parent, folders, names in os.walk(folder, onerror=_raise, followlinks=True):
        if (real := os.path.realpath(parent)) in visited:
            folders.clear()
            continue
        visited.add(real)
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        visible = (Path(parent, name) for name in sorted(names) if not name.startswith("."))
        found += [path for path in visible if path.suffix[1:].lower() in suffixes]
    return found


def _raise(error: OSError) -> None:
    raise error
