"""Finished runs, gathered into one row for each setting: folds pooled by their counts, seeds side by side."""

import json
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from operator import add
from pathlib import Path
from statistics import fmean
from typing import Any

from mtl_sed.core.errors import UserError
from mtl_sed.scoring.counts import Counts

REPEATS = ("seed", "dataset.fold")
MEMBERS = "members"  # the key under which the config of an ensemble names its runs
UNUSED = "unused"  # the key under which a run's settings list those that it does not use


@dataclass(frozen=True, eq=False)
class Run:
    path: Path
    settings: Mapping[str, Any]  # by dotted key
    metrics: Mapping[str, float]
    counts: Mapping[str, Counts]
    per_class: Mapping[str, Mapping[str, float]]  # by metric
    test_labels: str  # a hash of the whole test table
    used_labels: str  # a hash of all the clips used for training, validation and scoring
    scored_clips: str  # a hash of the test clips that were scored, with their labels
    validation_score: float  # by the metric that chose its network
    data_root: str | None
    changes: Sequence[str] | None  # the overrides that set it apart from its named experiment, if known

    @property
    def dataset(self) -> str:
        """The data set's name and folder, as text for the user."""
        return f"dataset={self.settings['dataset.name']}" + (f" in {self.data_root}" if self.data_root else "")

    @property
    def fold(self) -> int:
        return self.settings.get("dataset.fold", 0)


@dataclass(frozen=True)
class Trial:
    """One seed of one setting, on all of its folds."""

    runs: tuple[Run, ...]

    @property
    def seed(self) -> int:
        return self.runs[0].settings["seed"]

    @property
    def counts(self) -> dict[str, Counts]:
        return {unit: reduce(add, (run.counts[unit] for run in self.runs)) for unit in self.runs[0].counts}

    @property
    def metrics(self) -> dict[str, float]:
        """The test metrics. Several folds are pooled, which leaves only the metrics that are computed from counts."""
        if len(self.runs) == 1:
            return dict(self.runs[0].metrics)
        counts = self.counts
        metrics: dict[str, float] = {}
        if frame := counts.get("frame"):
            segment = counts["segment"]
            metrics |= {"frame_f1": frame.f1, "frame_er": frame.error_rate, "segment_f1_micro": segment.f1}
            metrics |= {"segment_f1_macro": segment.macro_f1, "segment_er": segment.error_rate}
        if scene := counts.get("scene"):
            metrics |= {"scene_f1": scene.f1, "scene_f1_macro": scene.macro_f1}
        return metrics | {key: sum(run.metrics[key] for run in self.runs) for key in ("clips_scored", "clips_listed")}

    @property
    def per_class(self) -> Mapping[str, Mapping[str, float]]:
        of_counts = {"frame_f1": frame.class_f1} if (frame := self.counts.get("frame")) else {}
        return {**(self.runs[0].per_class if len(self.runs) == 1 else {}), **of_counts}


@dataclass(frozen=True)
class Row:
    settings: Mapping[str, Any]
    trials: tuple[Trial, ...]
    is_baseline: bool = False  # whether the user named this row as a baseline

    @property
    def runs(self) -> tuple[Run, ...]:
        """The first seed's runs, one for each fold."""
        return self.trials[0].runs

    @property
    def used_labels(self) -> tuple[str, ...]:
        return tuple(run.used_labels for run in self.runs)

    @property
    def scored_clips(self) -> tuple[str, ...]:
        return tuple(run.scored_clips for run in self.runs)

    @property
    def alpha(self) -> float | None:
        """The setting `alpha`, or None if the tasks' weights are learned."""
        return self.settings["alpha"]

    @property
    def members(self) -> Sequence[str]:
        """The names of an ensemble's runs. Empty for any other row."""
        return self.settings.get(MEMBERS, ())

    @property
    def tasks(self) -> tuple[str, ...]:
        """The tasks with a non-zero weight, the main one first."""
        return tuple(self.settings["tasks"][: 1 if "weighting" in self.settings[UNUSED] else None])

    def differences(self, other: "Row") -> list[str]:
        """Return the keys in which two rows differ, ignoring settings that either row does not use."""
        unused = tuple(f"{key}." for key in (UNUSED, *self.settings[UNUSED], *other.settings[UNUSED]))
        keys = (key for key in {*self.settings, *other.settings} if not f"{key}.".startswith(unused))
        return sorted(key for key in keys if self.settings.get(key) != other.settings.get(key))

    def validation_score(self, seeds: Collection[int]) -> float:
        return fmean(run.validation_score for trial in self.trials if trial.seed in seeds for run in trial.runs)

    def values(self, metric: str) -> list[float]:
        return [metrics[metric] for trial in self.trials if metric in (metrics := trial.metrics)]

    def class_values(self, metric: str) -> dict[str, list[float]]:
        values = defaultdict(list)
        for trial in self.trials:
            for label, value in trial.per_class.get(metric, {}).items():
                values[label].append(value)
        return values


def gather(runs: Iterable[Run]) -> list[Row]:
    """Group runs into rows. Seeds share a row only if they have the same folds and used the same clips."""
    by_trial: dict[tuple[str, int, str], dict[int, Run]] = defaultdict(dict)
    first_of_fold: dict[tuple[str, int, str], Run] = {}
    for run in runs:
        setting = json.dumps({k: v for k, v in run.settings.items() if k not in REPEATS}, sort_keys=True)
        # A different folder with different clips is another data set, but each fold may have read its own copy.
        folder, clips = ("", "") if run.fold else (run.dataset, run.scored_clips)
        if (other := first_of_fold.setdefault((setting, run.fold, folder), run)).scored_clips != run.scored_clips:
            raise UserError(f"{other.path} and {run.path} were scored on different clips; report them apart")
        if (other := by_trial[setting, run.settings["seed"], clips].setdefault(run.fold, run)) is not run:
            raise UserError(f"{other.path} and {run.path} have the same settings and seed; report one of them")
    by_row = defaultdict(list)
    for (setting, _, clips), folds in sorted(by_trial.items()):
        trial = Trial(tuple(folds[fold] for fold in sorted(folds)))
        by_row[setting, clips, tuple(run.used_labels for run in trial.runs)].append(trial)
    rows = [Row(json.loads(setting), tuple(trials)) for (setting, *_), trials in by_row.items()]
    return sorted(rows, key=lambda row: (row.settings["experiment"], row.alpha is None, row.alpha))


def best_on_validation(rows: Sequence[Row]) -> Row | None:
    """Return the row with the best validation score over the seeds that all rows share, or None if there are none."""
    seeds = set.intersection(*({trial.seed for trial in row.trials} for row in rows)) if rows else ()
    return max(rows, key=lambda row: row.validation_score(seeds)) if seeds else None
