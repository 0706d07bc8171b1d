"""A run's folder: where each file lives, and who may write to it."""

import platform
import subprocess
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from importlib import metadata
from pathlib import Path
from typing import Any

import yaml
from filelock import FileLock, Timeout

from mtl_sed.annotations import read_durations, read_events, write_durations, write_events
from mtl_sed.errors import UserError, require_format, some
from mtl_sed.files import read_json, replacing, write_json
from mtl_sed.scoring.predictions import Predictions
from mtl_sed.scoring.reference import Reference

FORMAT_VERSION = 1
LIBRARIES = ("mtl-sed", "torch", "torchaudio", "pytorch-lightning", "numpy", "pandas", "soxr", "psds_eval", "sed_eval")
WITHOUT_EFFECT = {
    *("run_dir", "sweep_dir", "cache_dir", "stage1_dir", "root"),
    *("accelerator", "devices", "log_every_n_steps", "enable_progress_bar"),
}


def identity(config: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """The settings that decide a run's result, by their dotted keys."""
    flat: dict[str, Any] = {}
    for key, value in config.items():
        if isinstance(value, Mapping):
            flat |= identity(value, f"{prefix}{key}.")
        elif key not in WITHOUT_EFFECT:
            flat[f"{prefix}{key}"] = value
    return flat


@dataclass(frozen=True)
class ScoredSplit:
    """A split's scores with its labels, so that scoring it again needs no dataset."""

    folder: Path

    def exists(self) -> bool:
        return (self.folder / "scores.npz").is_file()

    def save(self, predictions: Predictions, reference: Reference) -> None:
        write_events(self.folder / "reference.tsv", reference.listed)
        write_durations(self.folder / "durations.tsv", reference.durations)
        tags = {clip: sorted(labels) for clip, labels in reference.tags.items()}
        write_json(
            self.folder / "clips.json", {"tags": tags, "scenes": reference.scenes, "recordings": reference.recordings}
        )
        predictions.save(self.folder / "scores.npz")

    def load(self) -> tuple[Predictions, Reference]:
        predictions, clips = Predictions.load(self.folder / "scores.npz"), read_json(self.folder / "clips.json")
        listed, durations = read_events(self.folder / "reference.tsv"), read_durations(self.folder / "durations.tsv")
        if lost := [clip for clip in predictions.clips if clip not in listed or clip not in durations]:
            raise UserError(f"the tables in {self.folder} lack the scored clips {some(lost)}")
        tags = {clip: frozenset(labels) for clip, labels in clips["tags"].items()}
        reference = Reference.of(listed, predictions.clips, durations)
        return predictions, replace(reference, tags=tags, scenes=clips["scenes"], recordings=clips["recordings"])


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.config = path / "config.yaml"
        self.record = path / "run.json"
        self.checkpoint = path / "checkpoints" / "last.ckpt"
        self.model = path / "model"
        self.validation = ScoredSplit(path / "validation")
        self.test = ScoredSplit(path / "test")
        self.pseudo_labels = path / "pseudo_labels.tsv"
        self.metrics = path / "metrics.json"

    def has_finished(self, config: Mapping[str, Any]) -> bool:
        return self.metrics.exists() and identity(self.read_config()) == identity(config)

    def require_unfinished(self) -> None:
        if self.metrics.exists():
            raise UserError(f"run_dir={self.path} holds a finished run, which is never overwritten; name another")
        if self.path.exists() and not self.record.exists() and (others := list(self.path.glob("[!.]*"))):
            raise UserError(f"run_dir={self.path} holds other files ({some(p.name for p in others)}); name another")

    @contextmanager
    def claimed(self) -> Iterator[None]:
        """Hold the folder against other processes."""
        self.path.mkdir(parents=True, exist_ok=True)
        try:
            held = FileLock(self.path / ".lock").acquire(blocking=False)
        except Timeout:
            raise UserError(f"run_dir={self.path} is in use by another process") from None
        with held:
            self.require_unfinished()
            yield

    def begin_or_resume(self, config: dict[str, Any], data: dict[str, Any]) -> None:
        """Record what a new run is, or make sure that an interrupted one is still the same."""
        if not self.checkpoint.exists():
            record = {"format_version": FORMAT_VERSION, "commit": _commit(), "versions": _versions(), "data": data}
            write_json(self.record, record)
            with replacing(self.config) as draft:
                draft.write_text(yaml.safe_dump(config, sort_keys=False, default_flow_style=None))
            return
        record, before, now = self.read_record(), identity(self.read_config()), identity(config)
        if changed := [f"{key} was {before.get(key)}" for key in before | now if before.get(key) != now.get(key)]:
            raise UserError(f"run_dir={self.path} holds an unfinished run with other settings: {some(changed)}")
        if record["data"] != data:
            raise UserError(f"run_dir={self.path} holds an unfinished run, and its clips or labels have changed")

    def read_record(self) -> dict[str, Any]:
        if not self.record.is_file():
            raise UserError(f"{self.path} is not a run folder: it has no {self.record.name}")
        record = read_json(self.record)
        require_format(record.get("format_version"), FORMAT_VERSION, self.record)
        return record

    def read_config(self) -> dict[str, Any]:
        """As plain data: a folder from someone else resolves no interpolation."""
        try:
            return dict(yaml.safe_load(self.config.read_bytes()))
        except (yaml.YAMLError, TypeError, ValueError) as error:
            raise UserError(f"{self.config} is damaged: {error}") from None


def _versions() -> dict[str, str]:
    versions = {"python": platform.python_version()}
    for name in LIBRARIES:
        with suppress(metadata.PackageNotFoundError):
            versions[name] = metadata.version(name)
    return versions


def _commit() -> str | None:
    """Of this package's checkout, if it runs from one."""
    checkout = Path(__file__).parents[2]
    command = ["git", f"--git-dir={checkout / '.git'}", "describe", "--always", "--dirty", "--abbrev=40", "--exclude=*"]
    try:
        return subprocess.run(command, cwd=checkout, capture_output=True, text=True, check=True).stdout.strip()
    except (OSError, subprocess.CalledProcessError):
        return None
