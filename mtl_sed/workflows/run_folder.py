"""A run's folder: where each file lives, and who may write to it."""

import hashlib
import platform
import shutil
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
from mtl_sed.files import read_json, replacing, write_json, write_text
from mtl_sed.scoring.predictions import Predictions
from mtl_sed.scoring.reference import Reference
from mtl_sed.workflows.identity import LIMITS, identity, is_raised_limit

FORMAT_VERSION = 1
EARLIER = "earlier"  # the results from before a run trained on
LIBRARIES = ("mtl-sed", "torch", "pytorch-lightning", "numpy", "numba", "soundfile", "soxr")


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

    def digest(self) -> str:
        """The same for the same clips and labels, in whatever order."""
        tables = [sorted((self.folder / name).read_bytes().splitlines()) for name in ("reference.tsv", "durations.tsv")]
        return hashlib.sha256(repr(tables).encode()).hexdigest()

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
        self.groups = path / "grouping" / "saved.yaml"
        self.split = path / "split.tsv"
        self.logs = path / "logs"
        self.metrics = path / "metrics.json"

    def changes(self, config: Mapping[str, Any]) -> dict[str, tuple[Any, Any]]:
        """The settings that decide the result and differ from the folder's, each as it was and as it is."""
        before, now = identity(self.read_config()), identity(config)
        return {key: (before.get(key), now.get(key)) for key in before | now if before.get(key) != now.get(key)}

    def holds(self, config: Mapping[str, Any]) -> bool:
        return not self.changes(config) and self.read_config()["dataset"].get("root") == config["dataset"].get("root")

    @contextmanager
    def claimed(self, config: dict[str, Any]) -> Iterator[None]:
        """Hold the folder against other processes, for a new run, an interrupted one, or one that is to train on."""
        self._require_open_to(config)
        self.path.mkdir(parents=True, exist_ok=True)
        try:
            held = FileLock(self.path / ".lock").acquire(blocking=False)
        except Timeout:
            raise UserError(f"{self.path} is in use by another process") from None
        with held:
            self._require_open_to(config)  # another process may have had it in between
            if self.metrics.exists():
                self._set_results_aside()
            write_text(self.config, yaml.safe_dump(config, sort_keys=False, default_flow_style=None))
            yield

    def _require_open_to(self, config: Mapping[str, Any]) -> None:
        names = [path.name for path in self.path.glob("[!.]*")]
        is_a_run = self.record.exists() or (self.config.exists() and (self.path / ".lock").exists())
        if names and not is_a_run:
            raise UserError(f"{self.path} holds other files ({some(names)}); name another folder")
        changes = self.changes(config) if self.record.exists() and self.config.exists() else {}
        kind = "a finished" if self.metrics.exists() else "an unfinished"
        if others := [f"{key} was {was}" for key, (was, now) in changes.items() if not is_raised_limit(key, was, now)]:
            raise UserError(f"{self.path} holds {kind} run with other settings: {some(others)}; name another folder")
        if changes and config["optimizer"].get("fitted"):
            remedy = "name another folder" + (
                f", with pretrained={self.path} to start from it" if self.metrics.exists() else ""
            )
            raise UserError(f"{self.path} holds {kind} run whose schedule is fitted to a lower limit; {remedy}")
        if self.metrics.exists() and not (changes and self.checkpoint.exists()):
            raise UserError(f"{self.path} holds a finished run, which is never overwritten; name another folder")

    def _set_results_aside(self) -> None:
        """Keep them as a run of their own, named by the limits that they were reached under."""
        settings = identity(self.read_config())
        limits = [f"{key.removeprefix('trainer.')}{settings[key]}".replace(":", "-") for key in LIMITS if settings[key]]
        left_out = shutil.ignore_patterns(".*", EARLIER, "checkpoints", "wandb")
        shutil.copytree(self.path, self.path / EARLIER / "_".join(limits), ignore=left_out, dirs_exist_ok=True)
        self.metrics.unlink()

    def record_data(self, data: dict[str, Any], pseudo_labels: Path | None = None) -> None:
        """Record what a new run trains on, or make sure that an interrupted one's is still the same."""
        if self.checkpoint.exists():
            if self.read_record()["data"] != data:
                raise UserError(f"{self.path} holds an unfinished run, and its clips or labels have changed")
            return
        record = {"format_version": FORMAT_VERSION, "commit": _commit(), "versions": _versions(), "data": data}
        write_json(self.record, record)
        if pseudo_labels:
            with replacing(self.pseudo_labels) as draft:
                draft.write_bytes(pseudo_labels.read_bytes())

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
