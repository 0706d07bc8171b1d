"""Frame scores as DCASE submissions hold them: a table for each clip, with onset, offset and a column per class."""

import warnings
from contextlib import suppress
from pathlib import Path

import numpy as np

from mtl_sed.core.errors import UserError
from mtl_sed.core.labels import clip_name
from mtl_sed.io.files import require_unused
from mtl_sed.io.search import is_hidden, suffix_of
from mtl_sed.io.tables import TABLE_SUFFIXES, fold, read_table, write_table
from mtl_sed.scoring.frame_scores import FrameScores

TIME_COLUMNS = ("onset", "offset")
EDGE_TOLERANCE = 1e-4  # seconds between a frame's offset and the next one's onset


def tables_in(folder: Path) -> list[Path]:
    if not folder.is_dir():
        raise UserError(f"{folder} is not a folder")
    paths = sorted(p for p in folder.iterdir() if suffix_of(p) in TABLE_SUFFIXES and not is_hidden(p))
    if not paths:
        raise UserError(f"{folder} holds no .tsv, .csv or .txt files")
    return paths


def write_score_files(scores: FrameScores, folder: Path) -> None:
    require_unused(folder)
    for index, clip in enumerate(scores.clips):
        frames = scores.frames_of(index)
        rows = np.vstack([scores.onsets[frames], scores.offsets[frames], scores.values[:, frames]]).T
        write_table(folder / f"{clip_name(clip)}.tsv", [*TIME_COLUMNS, *scores.classes], rows.tolist())


def read_score_files(folder: Path) -> FrameScores:
    """Read a folder with one score table for each clip. A clip is named after its file."""
    paths = tables_in(folder)
    classes: list[str] = []
    clips: dict[str, tuple[np.ndarray, np.ndarray]] = {}
    for path in paths:
        if (name := clip_name(path.stem)) in clips:
            raise UserError(f"{path} is the second score file for the clip {name}")
        labels, numbers = _read_plain(path) or _read_any(path)
        classes = classes if clips else labels
        columns = {fold(label): column for column, label in enumerate(labels, len(TIME_COLUMNS))}
        if columns.keys() != set(map(fold, classes)):
            raise UserError(f"{path} does not have the same class columns as {paths[0]}")
        clips[name] = np.append(numbers[:, 0], numbers[-1, 1]), numbers[:, [columns[fold(c)] for c in classes]]
    return FrameScores.join(classes, clips)


def _read_plain(path: Path) -> tuple[list[str], np.ndarray] | None:
    """Read a faultless file from `write_score_files` as `_read_any` would, in less memory. Return None for others."""
    with suppress(ValueError), warnings.catch_warnings(action="ignore"), path.open(encoding="utf-8-sig") as file:
        header = [name.strip() for name in file.readline().split("\t")]
        is_plain = all(name and '"' not in name for name in header) and len({*map(fold, header)}) == len(header)
        if is_plain and tuple(header[:2]) == TIME_COLUMNS:
            numbers = np.loadtxt(file, delimiter="\t", comments=None, ndmin=2)
            if numbers.shape[1] == len(header) and np.isfinite(numbers).all() and not _misplaced(numbers).size:
                return header[2:], numbers
    return None


def _read_any(path: Path) -> tuple[list[str], np.ndarray]:
    """Return the classes, and each frame's onset, offset and scores, in order of time."""
    table = read_table(path, TIME_COLUMNS)
    if not table.rows:
        raise UserError(f"{path} has no frames")
    classes = [name for name in table.header if name and fold(name) not in TIME_COLUMNS]
    numbers = table.numbers(*TIME_COLUMNS, *classes)
    order = numbers[:, 0].argsort(kind="stable")
    numbers = numbers[order]
    if (wrong := _misplaced(numbers)).size:
        raise table.error(table.lines[order[wrong[0]]], "a frame must end after its onset, and where the next begins")
    return classes, numbers


def _misplaced(numbers: np.ndarray) -> np.ndarray:
    onsets, offsets = numbers[:, 0], numbers[:, 1]
    gaps = np.abs(offsets - np.append(onsets[1:], offsets[-1]))
    return np.flatnonzero((offsets <= onsets) | (gaps > EDGE_TOLERANCE))
