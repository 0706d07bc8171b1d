"""Writing files so that a kill or a full disk never leaves half of one."""

import hashlib
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from mtl_sed.core.errors import UserError

LONGEST_NAME = 255  # bytes
KEPT_ENDING = 12  # characters of a name that is shortened, which hold its suffixes


def fitting(name: str) -> str:
    """Shorten a name that is too long for file systems, by replacing the part before its ending with a hash."""
    if len(encoded := os.fsencode(name)) <= LONGEST_NAME:
        return name
    ending = f"-{hashlib.sha256(encoded).hexdigest()[:8]}-{name[-KEPT_ENDING:]}"
    return encoded[: LONGEST_NAME - len(os.fsencode(ending))].decode(errors="ignore") + ending


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a draft to write, which then replaces `path`. A draft that a killed process left is overwritten."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(fitting(f".draft-{path.name}"))
    try:
        yield draft
        with draft.open("r+b") as file:
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    with replacing(path) as draft:
        draft.write_text(text, encoding="utf-8")


def write_json(path: Path, content: object) -> None:
    write_text(path, json.dumps(content, indent=2, allow_nan=False) + "\n")


def read_json(path: Path) -> Any:
    try:
        return json.loads(content := path.read_bytes())
    except ValueError as error:
        reason = "it is not UTF-8 text" if isinstance(error, UnicodeError) else f"it is not valid JSON ({error})"
        raise UserError(f"{path} is damaged: {reason if content else 'it is empty'}") from None


def require_unused(folder: Path) -> None:
    if folder.exists() and any(folder.iterdir()):
        raise UserError(f"{folder} already holds files; name a new or empty folder")


def fingerprint(path: Path) -> tuple[int, int]:
    """Return the file's size and modification time, which show a change without reading the file."""
    status = path.stat()
    return status.st_size, status.st_mtime_ns
