"""Frame scores as DCASE submissions hold them: a table for each clip, with onset, offset and a column per class."""

from pathlib import Path

import numpy as np

from mtl_sed.errors import UserError
from mtl_sed.files import require_unused
from mtl_sed.labels import clip_name
from mtl_sed.scoring.frame_scores import FrameScores
from mtl_sed.tables import TABLE_SUFFIXES, Table, fold, read_table, write_table

TIME_COLUMNS = ("onset", "offset")
EDGE_TOLERANCE = 1e-4  # seconds between a frame's offset and the next one's onset


def tables_in(folder: Path) -> list[Path]:
    if not folder.is_dir():
        raise UserError(f"{folder} is not a folder")
    paths = sorted(p for p in folder.iterdir() if p.suffix[1:].lower() in TABLE_SUFFIXES and not p.name.startswith("."))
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
    """A clip is named after its file."""
    paths = tables_in(folder)
    classes = _classes(read_table(paths[0], TIME_COLUMNS))
    clips: dict[str, tuple[np.ndarray, np.ndarray]] = {}
    for path in paths:
        table, name = read_table(path, TIME_COLUMNS), clip_name(path.stem)
        if name in clips:
            raise UserError(f"{path} is the second score file for the clip {name}")
        if set(map(fold, _classes(table))) != set(map(fold, classes)):
            raise UserError(f"{path} does not have the same class columns as {paths[0]}")
        clips[name] = _edges_and_scores(table, classes)
    return FrameScores.join(classes, clips)


def _classes(table: Table) -> list[str]:
    return [name for name in table.header if name and fold(name) not in TIME_COLUMNS]


def _edges_and_scores(table: Table, classes: list[str]) -> tuple[np.ndarray, np.ndarray]:
    if not table.rows:
        raise UserError(f"{table.path} has no frames")
    numbers = table.numbers(*TIME_COLUMNS, *classes)
    order = numbers[:, 0].argsort(kind="stable")
    onsets, offsets = numbers[order, 0], numbers[order, 1]
    edges = np.append(onsets, offsets[-1])
    if (wrong := np.flatnonzero((offsets <= onsets) | (np.abs(offsets - edges[1:]) > EDGE_TOLERANCE))).size:
        raise table.error(table.lines[order[wrong[0]]], "a frame must end after its onset, and where the next begins")
    return edges, numbers[order, 2:]
