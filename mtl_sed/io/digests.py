"""Digests of files' bytes. A file is read again only when the file system says that it may have changed."""

import hashlib
import os
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from filelock import FileLock
from tqdm import tqdm

DIGEST_BYTES = 16
ENTRY = np.dtype([("stamp", "<u8"), ("rest_of_stamp", "<u8"), ("digest", f"V{DIGEST_BYTES}")])
READERS = 8  # files at once, which hides a network file system's delay


def digest_of(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").digest()[:DIGEST_BYTES].hex()


def digests_of(paths: Iterable[Path], cache_dir: Path) -> dict[Path, str]:
    """Return each file's digest. Digests are remembered in one file of the cache, to which every job appends."""
    stamps, memory = {path: _stamp(path) for path in dict.fromkeys(paths)}, cache_dir / "digests.bin"
    known = _recalled(memory, stamps.values())
    if not known.keys() >= set(stamps.values()):
        cache_dir.mkdir(parents=True, exist_ok=True)
        with FileLock(memory.with_suffix(".lock")), memory.open("ab") as file:
            file.truncate(file.tell() - file.tell() % ENTRY.itemsize)  # a killed job may have left half an entry
            known = _recalled(memory, stamps.values())  # another job may have read them while this one waited
            new = [path for path, stamp in stamps.items() if stamp not in known]
            with ThreadPoolExecutor(READERS) as pool:
                shown = tqdm(pool.map(digest_of, new), "Reading files", len(new), False, unit="file", delay=1)
                for path, digest in zip(new, shown, strict=True):
                    known[stamps[path]] = digest
                    file.write(stamps[path] + bytes.fromhex(digest))
    return {path: known[stamp] for path, stamp in stamps.items()}


def on_channel(digest: str, channel: int | None) -> str:
    """Extend a file's digest to identify one of its channels. The plain digest stands for their mean."""
    return f"{digest}:{channel}" if channel else digest


def _stamp(path: Path) -> bytes:
    """Hash the file's path, size and times. Its ctime is included, since `cp -p` and `tar` can set its mtime back."""
    status = path.stat()
    facts = os.fsencode(path.absolute()) + f" {status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}".encode()
    return hashlib.sha256(facts).digest()[:DIGEST_BYTES]


def _recalled(memory: Path, stamps: Iterable[bytes]) -> dict[bytes, str]:
    entries = np.fromfile(memory, ENTRY) if memory.exists() else np.empty(0, ENTRY)
    wanted = np.frombuffer(b"".join(stamps), "<u8")[::2]
    found = entries[np.isin(entries["stamp"], wanted) & (entries["digest"] != np.void(DIGEST_BYTES))].tobytes()
    rows = (found[first : first + ENTRY.itemsize] for first in range(0, len(found), ENTRY.itemsize))
    return {row[:DIGEST_BYTES]: row[DIGEST_BYTES:].hex() for row in rows}
