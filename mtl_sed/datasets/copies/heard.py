"""Identifying audio by its content, to find the copies in a dataset and the files that a run has already used."""

import hashlib
import json
import zipfile
import zlib
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numba
import numpy as np
from filelock import FileLock
from scipy.cluster.hierarchy import DisjointSet
from tqdm import tqdm

from mtl_sed.core.errors import UserError, require_format
from mtl_sed.datasets.copies.matching import copies
from mtl_sed.datasets.copies.sketches import SKETCH_VERSION, Sketch, sketch
from mtl_sed.io.files import read_json, replacing, write_json

NO_SKETCH: Sketch = np.empty(0, np.int64)


@dataclass(frozen=True)
class Heard:
    # Keyed by the digest of the file's bytes. Audio with NO_SKETCH is recognised by that digest alone.
    sketches: Mapping[str, Sketch]

    def __or__(self, other: "Heard") -> "Heard":
        return Heard({**self.sketches, **other.sketches})

    def copy_pairs(self) -> list[tuple[str, str]]:
        digests = sorted(digest for digest, peaks in self.sketches.items() if len(peaks))
        return [(digests[part], digests[whole]) for part, whole in copies([self.sketches[each] for each in digests])]

    def recognises(self, other: "Heard") -> set[str]:
        """Return the digests in `other` whose audio is a copy of any audio in this collection."""
        same = DisjointSet([*self.sketches, *other.sketches])
        for pair in (self | other).copy_pairs():
            same.merge(*pair)
        known = {same[digest] for digest in self.sketches}
        return {digest for digest in other.sketches if same[digest] in known}

    def save(self, path: Path) -> None:
        # Differences compress to two bytes each.
        steps = [np.diff(peaks, prepend=0) for peaks in self.sketches.values()]
        with replacing(path) as draft:
            np.savez_compressed(
                draft,
                format_version=SKETCH_VERSION,
                digests=np.array(list(self.sketches), bytes),
                counts=np.array(list(map(len, steps)), np.int64),
                steps=np.concatenate([NO_SKETCH, *steps]),
            )

    @classmethod
    def load(cls, path: Path) -> "Heard":
        try:
            with np.load(path, allow_pickle=False) as file:
                require_format(file["format_version"].item(), SKETCH_VERSION, path)
                steps = np.split(file["steps"], file["counts"].cumsum())
                return cls(
                    {digest.decode(): each.cumsum() for digest, each in zip(file["digests"], steps, strict=False)}
                )
        except (ValueError, KeyError, EOFError, zipfile.BadZipFile, zlib.error) as error:
            raise UserError(f"{path} is damaged: {error}") from None


def listen(digests: Mapping[Path, str], root: Path, cache_dir: Path) -> tuple[Heard, dict[Path, str]]:
    """Return the files' sketches, and an error message for each file that cannot be decoded.

    The sketches are cached in one file for each `root`.
    """
    entry = cache_dir / "sketches" / f"{_name(ascii(root))}.npz"
    entry.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(entry.with_suffix(".lock")):
        known: dict[str, Sketch] = {}
        with suppress(UserError, FileNotFoundError):  # a damaged entry is made again
            known |= Heard.load(entry).sketches
        new = {digest: path for path, digest in digests.items() if digest not in known}
        with ThreadPoolExecutor(numba.config.NUMBA_NUM_THREADS) as pool:  # type: ignore[attr-defined]
            shown = tqdm(pool.map(_attempt, new.values()), "Looking for copies", len(new), False, unit="file", delay=1)
            outcomes = dict(zip(new, shown, strict=True))
        if sketched := {digest: peaks for digest, peaks in outcomes.items() if not isinstance(peaks, str)}:
            known |= sketched
            Heard(known).save(entry)
    problems = {path: str(outcomes[digest]) for path, digest in digests.items() if digest not in known}
    return Heard({digest: known[digest] for digest in digests.values() if digest in known}), problems


def cached_copy_pairs(heard: Heard, cache_dir: Path) -> list[tuple[str, str]]:
    entry = cache_dir / "sketches" / f"{_name(json.dumps(sorted(heard.sketches)))}.json"
    with FileLock(entry.with_suffix(".lock")):
        with suppress(UserError, FileNotFoundError):
            return read_json(entry)
        write_json(entry, pairs := heard.copy_pairs())
    return pairs


def _attempt(path: Path) -> Sketch | str:
    try:
        return sketch(path)
    except UserError as error:
        return str(error)


def _name(content: str) -> str:
    return hashlib.sha256(f"{SKETCH_VERSION} {content}".encode()).hexdigest()[:32]
