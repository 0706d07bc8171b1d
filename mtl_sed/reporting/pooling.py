"""Finished runs, gathered into one row for each setting: folds pooled by their counts, seeds side by side."""

import json
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from operator import add
from pathlib import Path
from typing import Any

from mtl_sed.errors import UserError
from mtl_sed.scoring.counts import Counts

REPEATS = ("seed", "dataset.fold")
DERIVED = ("weighting.alpha",)


@dataclass(frozen=True)
class Run:
    path: Path
    settings: Mapping[str, Any]  # by dotted key
    metrics: Mapping[str, float]
    counts: Mapping[str, Counts]
    test_labels: str  # a hash of the whole test table
    used_labels: str  # and of all the clips that were trained, validated and scored on

    @property
    def fold(self) -> int:
        return self.settings.get("dataset.fold", 0)


@dataclass(frozen=True)
class Trial:
    """One seed of one setting, on all of its folds."""

    runs: tuple[Run, ...]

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

    def values(self, metric: str) -> list[float]:
        return [metrics[metric] for trial in self.trials if metric in (metrics := trial.metrics)]


def gather(runs: Iterable[Run]) -> list[Row]:
    """Seeds share a row only if they have the same folds and used the same clips."""
    by_trial: dict[tuple[str, int], dict[int, Run]] = defaultdict(dict)
    for run in runs:
        setting = json.dumps({k: v for k, v in run.settings.items() if k not in REPEATS + DERIVED}, sort_keys=True)
        if (other := by_trial[setting, run.settings["seed"]].setdefault(run.fold, run)) is not run:
            raise UserError(f"{other.path} and {run.path} have the same settings and seed; report one of them")
    by_row = defaultdict(list)
    for (setting, _), folds in sorted(by_trial.items()):
        trial = Trial(tuple(folds[fold] for fold in sorted(folds)))
        by_row[setting, tuple(run.used_labels for run in trial.runs)].append(trial)
    rows = [Row(json.loads(setting), tuple(trials)) for (setting, _), trials in by_row.items()]
    return sorted(rows, key=lambda row: (row.settings["experiment"], row.settings["alpha"]))


def system_names(rows: Sequence[Row]) -> list[str]:
    """Each row's experiment, with the settings other than alpha in which that experiment's rows differ."""
    names = []
    for row in rows:
        peers = [other.settings for other in rows if other.settings["experiment"] == row.settings["experiment"]]
        keys = sorted({key for peer in peers for key in peer} - {"alpha"})
        varying = [key for key in keys if any(peer.get(key) != row.settings.get(key) for peer in peers)]
        names.append(" ".join([row.settings["experiment"], *(f"{key}={row.settings.get(key)}" for key in varying)]))
    return names
