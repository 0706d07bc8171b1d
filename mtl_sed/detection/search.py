"""Finding the audio in the files and folders that a user names."""

import os
from collections.abc import Iterable
from pathlib import Path

from mtl_sed.errors import UserError
from mtl_sed.folders import files_under
from mtl_sed.labels import AUDIO_SUFFIXES

# libsndfile cannot read the last three. They are listed so that such a recording is reported, and not passed over.
SEARCHED_SUFFIXES = AUDIO_SUFFIXES | {"oga", "caf", "rf64", "w64", "m4a", "aac", "wma"}


def is_audio(path: Path) -> bool:
    return path.suffix[1:].lower() in SEARCHED_SUFFIXES


def find_audio(paths: Iterable[str | Path]) -> dict[Path, str]:
    """Each file once, with its name in the output: its path from the folder that holds everything named."""
    files: dict[Path, Path] = {}
    folders = set()
    for path in map(Path, paths):
        if not (found := sorted(files_under(path, SEARCHED_SUFFIXES)) if path.is_dir() else [path]):
            raise UserError(f"there are no audio files in {path}")
        files |= {_absolute(file): file for file in found}
        folders.add(_absolute(path if path.is_dir() else path.parent))
    root = os.path.commonpath(folders) if folders else ""
    return {file: _printable(absolute.relative_to(root)) for absolute, file in files.items()}


def _absolute(path: Path) -> Path:
    """Without `..`, and with links under their own names."""
    return Path(os.path.normpath(path.absolute()))


def _printable(path: Path) -> str:
    return os.fsencode(path.as_posix()).decode(errors="backslashreplace")
