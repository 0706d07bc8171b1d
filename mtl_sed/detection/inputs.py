"""Finding the audio in the files and folders that a user names."""

import os
from collections.abc import Iterable
from pathlib import Path

from mtl_sed.core.errors import UserError
from mtl_sed.io.recordings import recordings_under


def find_audio(paths: Iterable[str | Path]) -> dict[Path, str]:
    """Map each audio file to its name in the output, which is its path from the inputs' common parent folder.

    A folder that cannot be listed is included as if it were a file, so that it is reported like a broken file.
    """
    files: dict[Path, Path] = {}
    folders = set()
    for path in map(Path, paths):
        is_folder = os.path.isdir(path)  # noqa: PTH112 (Path.is_dir raises for a path that cannot be reached)
        audio, unreadable = recordings_under(path) if is_folder else ([path], [])
        if not (found := sorted([*audio, *(Path(error.filename) for error in unreadable)])):
            raise UserError(f"there are no audio files in {path}")
        files |= {_absolute(file): file for file in found}
        folders.add(_absolute(path if is_folder else path.parent))
    root = os.path.commonpath(folders) if folders else ""
    return {file: printable(absolute.relative_to(root).as_posix()) for absolute, file in files.items()}


def _absolute(path: Path) -> Path:
    """Return the absolute path without `..`, leaving symbolic links unresolved."""
    return Path(os.path.normpath(path.absolute()))


def printable(text: str) -> str:
    """Replace the bytes of a file name that are not valid UTF-8 with backslash escapes."""
    return os.fsencode(text).decode(errors="backslashreplace")
