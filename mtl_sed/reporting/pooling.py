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

from mtl_sed.errors import UserError
from mtl_sed.scoring.counts import Counts

REPEATS = ("seed", "dataset.fold")
DERIVED = ("weighting.alpha",)


@dataclass(frozen=True, eq=False)
class Run:
    path: Path
    settings: Mapping[str, Any]  # by dotted key
    metrics: Mapping[str, float]
    counts: Mapping[str, Counts]
    test_labels: str  # a hash of the whole test table
    used_labels: str  # and of all the clips that were trained, validated and scored on
    scored_clips: str  # and of the test clips that were there, with their labels
    validation_score: float  # by the metric that chose its network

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
        """Over several folds, only the metrics that follow from counts."""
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


@dataclass(frozen=True)
class Row:
    settings: Mapping[str, Any]
    trials: tuple[Trial, ...]

    @property
    def runs(self) -> tuple[Run, ...]:
        """One for each fold."""
        return self.trials[0].runs

    @property
    def used_labels(self) -> tuple[str, ...]:
        return tuple(run.used_labels for run in self.runs)

    @property
    def alpha(self) -> float | None:
        """None where the weights are learned."""
        return self.settings["alpha"]

    @property
    def tasks(self) -> tuple[str, ...]:
        """Those that have weight, the main one first."""
        is_alone = self.alpha == (1 if self.settings["weighting.name"] == "convex" else 0)
        return tuple(self.settings["tasks"][: 1 if is_alone else None])

    def validation_score(self, seeds: Collection[int]) -> float:
        return fmean(run.validation_score for trial in self.trials if trial.seed in seeds for run in trial.runs)

    def values(self, metric: str) -> list[float]:
        return [metrics[metric] for trial in self.trials if metric in (metrics := trial.metrics)]


def gather(runs: Iterable[Run]) -> list[Row]:
    """Seeds share a row only if they have the same folds and used the same clips."""
    by_trial: dict[tuple[str, int], dict[int, Run]] = defaultdict(dict)
    first_of_fold: dict[tuple[str, int], Run] = {}
    for run in runs:
        setting = json.dumps({k: v for k, v in run.settings.items() if k not in REPEATS + DERIVED}, sort_keys=True)
        if (other := first_of_fold.setdefault((setting, run.fold), run)).scored_clips != run.scored_clips:
            raise UserError(f"{other.path} and {run.path} were scored on different clips; report them apart")
        if (other := by_trial[setting, run.settings["seed"]].setdefault(run.fold, run)) is not run:
            raise UserError(f"{other.path} and {run.path} have the same settings and seed; report one of them")
    by_row = defaultdict(list)
    for (setting, _), folds in sorted(by_trial.items()):
        trial = Trial(tuple(folds[fold] for fold in sorted(folds)))
        by_row[setting, tuple(run.used_labels for run in trial.runs)].append(trial)
    rows = [Row(json.loads(setting), tuple(trials)) for (setting, _), trials in by_row.items()]
    return sorted(rows, key=lambda row: (row.settings["experiment"], row.alpha is None, row.alpha))


def best_alphas(rows: Sequence[Row]) -> list[Row]:
    """Of each system that has several rows on the same data."""
    rivals = defaultdict(list)
    for name, row in zip(system_names(rows), rows, strict=True):
        rivals[name, row.used_labels].append(row)
    return [best for group in rivals.values() if len(group) > 1 and (best := best_on_validation(group))]


def best_on_validation(rows: Sequence[Row]) -> Row | None:
    """Over the seeds that they all have."""
    seeds = set.intersection(*({trial.seed for trial in row.trials} for row in rows)) if rows else ()
    return max(rows, key=lambda row: row.validation_score(seeds)) if seeds else None


def system_names(rows: Sequence[Row]) -> list[str]:
    """Each row's experiment, with the settings other than alpha in which that experiment's rows differ."""
    names = []
    for row in rows:
        own = row.settings
        peers = [other.settings for other in rows if other.settings["experiment"] == own["experiment"]]
        varying = sorted(key for key in own if key != "alpha" and any(_differ(key, own, peer) for peer in peers))
        parts = [f"{key}={own[key]}" for key in varying if not key.startswith("grouping.")]
        if any(_grouping(peer) != _grouping(own) for peer in peers):
            is_made = isinstance(method := own.get("grouping.method"), str)
            details = [f"{key}={own[key]}" for key in varying if key in ("grouping.count", "grouping.measures")]
            # The name of a written grouping's file is not among the settings.
            written = () if is_made else ("+".join(classes) for classes in _grouping(own).values())
            parts += [f"grouping={method}", *details] if is_made else [f"grouping={'/'.join(written)}"]
        names.append(" ".join([own["experiment"], *parts]))
    return names


def setting_names(rows: Sequence[Row]) -> list[str]:
    """The same, with alpha."""
    names = zip(system_names(rows), rows, strict=True)
    return [name if row.alpha is None else f"{name} alpha={row.alpha:g}" for name, row in names]


def _differ(key: str, own: Mapping[str, Any], peer: Mapping[str, Any]) -> bool:
    """A setting that only one kind of weighting or grouping has is no difference from the other kinds."""
    return own[key] != peer.get(key, own[key] if key.startswith(("weighting.", "grouping.")) else None)


def _grouping(settings: Mapping[str, Any]) -> dict[str, Any]:
    return {key: settings[key] for key in sorted(settings) if key.startswith("grouping.")}
