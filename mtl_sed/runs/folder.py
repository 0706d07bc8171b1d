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

from mtl_sed.core.errors import NEW_FOLDER, UserError, require_format, some
from mtl_sed.core.labels import Unknown
from mtl_sed.io.annotations import read_durations, read_events, write_durations, write_events
from mtl_sed.io.files import read_json, write_json, write_text
from mtl_sed.runs.identity import LIMITS, flattened
from mtl_sed.scoring.postprocessing import PostProcessing
from mtl_sed.scoring.predictions import Predictions
from mtl_sed.scoring.reference import Evaluation, Reference
from mtl_sed.scoring.selection import TERMS_OF_METRIC, SelectionSettings
from mtl_sed.scoring.tuning import TuningSettings

FORMAT_VERSION = 2
EARLIER = "earlier"  # the folder for the results that a run had before it was trained further
LIBRARIES = ("mtl-sed", "torch", "pytorch-lightning", "numpy", "numba", "soundfile", "av", "soxr")


@dataclass(frozen=True)
class ScoredSplit:
    """A split's scores with its labels, so that scoring it again needs no dataset."""

    folder: Path

    def exists(self) -> bool:
        return (self.folder / "scores.npz").is_file()

    @property
    def metrics(self) -> Path:
        return self.folder / "metrics.json"

    def save(self, evaluation: Evaluation) -> None:
        predictions, reference, task_scores = evaluation
        write_events(self.folder / "reference.tsv", reference.listed)
        write_durations(self.folder / "durations.tsv", reference.durations)
        tags = {clip: sorted(labels) for clip, labels in reference.tags.items()}
        clips: dict[str, Any] = {"tags": tags, "scenes": reference.scenes, "recordings": reference.recordings}
        if reference.unknown:
            clips["unknown"] = {clip: [each.plain() for each in found] for clip, found in reference.unknown.items()}
        write_json(
            self.folder / "clips.json", clips | {"whole_files": reference.whole_files, "task_scores": task_scores}
        )
        predictions.save(self.folder / "scores.npz")

    def digest(self) -> str:
        """Return a hash of the clips and their labels, which does not depend on their order."""
        tables = [sorted((self.folder / name).read_bytes().splitlines()) for name in ("reference.tsv", "durations.tsv")]
        unknown = sorted(read_json(self.folder / "clips.json").get("unknown", {}).items())
        return hashlib.sha256(repr([*tables, *unknown]).encode()).hexdigest()

    def load(self) -> Evaluation:
        predictions, clips = Predictions.load(self.folder / "scores.npz"), read_json(self.folder / "clips.json")
        listed, durations = read_events(self.folder / "reference.tsv"), read_durations(self.folder / "durations.tsv")
        if lost := [clip for clip in predictions.clips if clip not in listed or clip not in durations]:
            raise UserError(f"the tables in {self.folder} lack the scored clips {some(lost)}")
        tags = {clip: frozenset(labels) for clip, labels in clips["tags"].items()}
        reference = replace(
            Reference.of(listed, predictions.clips, durations), whole_files=clips.get("whole_files", False)
        )
        unknown = {
            clip: tuple(Unknown(onset, offset, label, frozenset(excepted)) for onset, offset, label, excepted in found)
            for clip, found in clips.get("unknown", {}).items()
        }
        reference = replace(
            reference, tags=tags, scenes=clips["scenes"], recordings=clips["recordings"], unknown=unknown
        )
        return Evaluation(predictions, reference, clips.get("task_scores", {}))


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.config = path / "config.yaml"
        self.record = path / "run.json"
        self.inventory = path / "data" / "inventory.json"
        self.trained_on = path / "data" / "trained_on.json"
        self.validated_on = path / "data" / "validated_on.json"
        self.checkpoint = path / "checkpoints" / "last.ckpt"
        self.model = path / "model"
        self.validation = ScoredSplit(path / "validation")
        self.test = ScoredSplit(path / "test")
        self.pseudo_labels = path / "pseudo_labels.tsv"
        self.groups = path / "grouping" / "saved.yaml"
        self.plan = path / "plan" / "saved.yaml"
        self.split = path / "split.tsv"
        self.logs = path / "logs"
        self.metrics = path / "metrics.json"

    @property
    def has_progress(self) -> bool:
        return self.record.exists() and (self.checkpoint.exists() or self.metrics.exists())

    def validation_score(self) -> float:
        """Return a finished run's validation score, in the metric that chose its network."""
        scores, metric = read_json(self.validation.metrics), self.read_config()["selection"]["metric"]
        try:
            return sum(scores[term] for term in TERMS_OF_METRIC[metric])
        except KeyError as error:
            raise UserError(f"the run in {self.path} is damaged: it has no {error}") from None

    def tuned_on(self, validation: Evaluation, **changes: Any) -> PostProcessing:
        """Tune post-processing as the run did, with `changes` applied to its `post_processing` settings."""
        config, found = self.read_config(), (validation.predictions, validation.reference)
        settings = TuningSettings.parse(config["post_processing"] | changes, self.config)
        return SelectionSettings.parse(config["selection"], self.config).with_decoding(settings.tuned(*found), *found)

    def require_no_other_files(self) -> None:
        names = [path.name for path in self.path.glob("[!.]*")]
        is_a_run = self.record.exists() or (self.config.exists() and (self.path / ".lock").exists())
        if names and not is_a_run:
            raise UserError(f"{self.path} holds other files ({some(names)}); {NEW_FOLDER}")

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Hold the folder's lock. Raise an error if another process has it."""
        self.path.mkdir(parents=True, exist_ok=True)
        try:
            held = FileLock(self.path / ".lock").acquire(blocking=False)
        except Timeout:
            raise UserError(f"{self.path} is in use by another process") from None
        with held:
            yield

    def set_results_aside(self) -> None:
        """Copy the results to a run folder under `earlier/`, named by their training limits, to train further here."""
        settings = flattened(self.read_config())
        limits = [f"{key.removeprefix('trainer.')}{settings[key]}".replace(":", "-") for key in LIMITS if settings[key]]
        left_out = shutil.ignore_patterns(".*", EARLIER, "checkpoints", "wandb", "tensorboard")
        shutil.copytree(self.path, self.path / EARLIER / "_".join(limits), ignore=left_out, dirs_exist_ok=True)
        self.metrics.unlink()

    def write_config(self, config: Mapping[str, Any]) -> None:
        write_text(self.config, yaml.safe_dump(dict(config), sort_keys=False, default_flow_style=None))

    def write_record(self, data: Mapping[str, Any]) -> None:
        """Write `run.json`. A run that has begun keeps the commit and library versions that it began with."""
        origin = self.read_record() if self.has_progress else {"commit": _commit(), "versions": _versions()}
        write_json(self.record, origin | {"format_version": FORMAT_VERSION, "data": data})

    def read_record(self) -> dict[str, Any]:
        if not self.record.is_file():
            raise UserError(f"{self.path} is not a run folder: it has no {self.record.name}")
        record = read_json(self.record)
        version = record.get("format_version") if isinstance(record, dict) else None
        if version != 1:  # Format 1 only lacks the inventory, and needs no migration.
            require_format(version, FORMAT_VERSION, self.record)
        return record

    def read_config(self) -> dict[str, Any]:
        """Read the config as plain YAML, so that someone else's folder cannot run an interpolation."""
        try:
            config = dict(yaml.safe_load(self.config.read_bytes()))
        except (yaml.YAMLError, TypeError, ValueError) as error:
            raise UserError(f"{self.config} is damaged: {error}") from None
        if lacking := [key for key in ("dataset", "tasks", "alpha", "weighting", "experiment") if key not in config]:
            raise UserError(f"{self.config} is damaged: it has no {some(lacking)}")
        return config


def _versions() -> dict[str, str]:
    versions = {"python": platform.python_version()}
    for name in LIBRARIES:
        with suppress(metadata.PackageNotFoundError):
            versions[name] = metadata.version(name)
    return versions


def _commit() -> str | None:
    """Return the Git commit of this package, or None if it is not run from a checkout."""
    checkout = Path(__file__).parents[2]
    command = ["git", f"--git-dir={checkout / '.git'}", "describe", "--always", "--dirty", "--abbrev=40", "--exclude=*"]
    try:
        return subprocess.run(command, cwd=checkout, capture_output=True, text=True, check=True).stdout.strip()
    except (OSError, subprocess.CalledProcessError):
        return None
