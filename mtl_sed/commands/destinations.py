"""Where the outputs of `detect` go, and which files may be replaced."""

import os
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from mtl_sed.core.errors import UserError
from mtl_sed.core.labels import clip_name
from mtl_sed.detection.model_files import MODEL_FILES
from mtl_sed.io.files import fitting
from mtl_sed.io.recordings import is_audio

RAVEN_ENDING = ".Table.1.selections.txt"  # as Raven names a recording's first table


@dataclass(frozen=True)
class Destinations:
    out: Path | None
    plot_folder: Path
    # Each recording's own files, by its name.
    tracks: dict[str, Path]  # if there are any, `out` is their folder
    scores: dict[str, Path]
    plots: dict[str, Path]
    journal: Path | None

    @classmethod
    def of(
        cls,
        audio: Sequence[Path],
        names: Collection[str],
        out: Path | None,
        format_name: str,
        scores: Path | None,
        plot: bool,
    ) -> "Destinations":
        tracks, plot_folder = {}, out.parent / f"{out.stem}_plots" if out else Path("plots")
        is_several = len(audio) > 1 or os.path.isdir(audio[0])  # noqa: PTH112
        if format_name == "audacity" and (is_several or (out and out.is_dir())):
            if out is None or out.is_file():
                raise UserError("Audacity's labels are a file for each recording, so name a folder for them with --out")
            tracks, plot_folder = {name: _inside(out, f"{name}.txt") for name in names}, out
        elif format_name == "raven" and out and (out.is_dir() or not (out.suffix or out.exists())):
            tracks, plot_folder = _by_stem(out, names, RAVEN_ENDING), out
        if scores and scores.exists() and not scores.is_dir():
            raise UserError(f"{scores} is a file; --scores names a folder, which gets a table for each recording")
        if scores and out and _real(out).is_relative_to(_real(scores)):
            raise UserError(f"a folder of scores may hold nothing else, so put {out} outside {scores}")
        return cls(
            out,
            plot_folder,
            tracks,
            _by_stem(scores, names, ".tsv") if scores else {},
            {name: _inside(plot_folder, f"{name}.png") for name in names} if plot else {},
            out / ".detect.resume" if out and tracks else _journal_beside(out, scores),
        )

    @property
    def table(self) -> Path | None:
        """The one output file for all recordings, or None if there is no such file."""
        return None if self.tracks else self.out

    def own(self, name: str) -> list[Path]:
        return [paths[name] for paths in (self.tracks, self.scores, self.plots) if paths]


def chosen_format(out: Path | None, name: str | None) -> str:
    if out and out.suffix.lower() == ".csv":
        raise UserError(f"tables are separated by tabs, which spreadsheets open as {out.with_suffix('.tsv')}")
    return name or ("json" if out and out.suffix.lower() == ".json" else "tsv")


def require_writable(outputs: Collection[Path], overwrite: bool, inputs: Collection[str] = ()) -> None:
    """Raise an error if an output may not be written. Audio and models never are. `inputs` are resolved paths."""
    for path in outputs:
        if str(target := _real(path)) in inputs or is_audio(target) or target.name in MODEL_FILES:
            raise UserError(f"{path} names audio or a model's file; choose another name for the output")
        if path.is_dir():
            raise UserError(f"{path} is a folder; name a file")
    if not overwrite:
        require_new(outputs)


def require_new(outputs: Iterable[Path], advice: str = "") -> None:
    if path := next(filter(os.path.isfile, outputs), None):
        raise UserError(f"{path} exists; choose another name, or give --overwrite{advice}")


def _real(path: Path) -> Path:
    return Path(os.path.realpath(path))  # Path.resolve raises for a link to itself.


def _inside(folder: Path, name: str) -> Path:
    return folder.joinpath(*map(fitting, name.split("/")))


def _by_stem(folder: Path, names: Iterable[str], ending: str) -> dict[str, Path]:
    """Map each recording to its output file, named without the audio's suffix as the programs that read it expect."""
    owners: dict[Path, str] = {}
    for name in names:
        stem = clip_name((file := PurePosixPath(name)).name.replace("\\", "_"))
        if owners.setdefault(path := _inside(folder, str(file.parent / (stem + ending))), name) != name:
            raise UserError(f"{owners[path]} and {name} would both be written to {path}; rename one of them")
    return {name: path for path, name in owners.items()}


def _journal_beside(out: Path | None, scores: Path | None) -> Path | None:
    """Return the journal's path. It stays out of the scores' folder, where sed_scores_eval allows no other file."""
    if not (anchor := out if out and (out.is_file() or not out.exists()) else scores):
        return None
    return _real(anchor).parent / fitting(f".{_real(anchor).name}.resume")
