"""The score differences between the rows that a report compares, on the test set and on bootstrap draws from it."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from statistics import fmean

import numpy as np

from mtl_sed.reporting.bootstrap import PSDS, Scored, drawn_scores
from mtl_sed.reporting.comparisons import Comparison, Side
from mtl_sed.reporting.intervals import Difference, interval
from mtl_sed.reporting.pooling import Row, Run, Trial
from mtl_sed.scoring.collars import COLLAR_SECONDS
from mtl_sed.scoring.postprocessing import Method

LOWER_IS_BETTER = ("frame_er", "segment_er")
HIGHEST = {"psds_sum": 2} | dict.fromkeys(LOWER_IS_BETTER, np.inf)  # Every other metric lies between 0 and 1.
FEWEST_RECORDINGS = 10  # A bootstrap over fewer gives intervals that are far too narrow.


@dataclass(frozen=True)
class Gain:
    """A setting's score minus its baseline's in one metric, on one data set or as the mean over several."""

    sides: Sequence[tuple[Side, Side]]  # the setting and its baseline, on each data set
    metric: str
    terms: Sequence[np.ndarray]  # as `interval` takes them; a metric that is not resampled has no draws
    recordings: int

    @classmethod
    def mean_of(cls, gains: Sequence["Gain"]) -> "Gain":
        """Average one metric's gains over several data sets, with equal weights."""
        terms = [term / len(gains) for gain in gains for term in gain.terms]
        return cls([gain.sides[0] for gain in gains], gains[0].metric, terms, sum(gain.recordings for gain in gains))

    @property
    def is_resampled(self) -> bool:
        return all(term.shape[1] > 1 for term in self.terms)

    @property
    def value(self) -> float:
        return sum(fmean(term[:, 0]) for term in self.terms)

    @cached_property
    def difference(self) -> Difference | None:
        return interval(self.terms, HIGHEST.get(self.metric, 1)) if self.is_resampled else None

    @property
    def verdict(self) -> str:
        if not (gain := self.difference) or min(map(len, self.terms)) < 2 or self.recordings < FEWEST_RECORDINGS:
            return ""
        if gain.low <= 0 <= gain.high:
            return "unclear"
        return "better" if (gain.low > 0) != (self.metric in LOWER_IS_BETTER) else "worse"


@dataclass
class Judge:
    """Measures comparisons. Each metric of a run is resampled only once, however many comparisons use it."""

    load: Callable[[Run], Scored]
    _recordings: dict[Trial, int] = field(default_factory=dict)
    _drawn: dict[Hashable, dict[str, np.ndarray | None]] = field(default_factory=dict)  # None if a run lacks it

    def gains(self, comparison: Comparison) -> list[Gain]:
        """Return the gains over the first baseline that can be compared, or an empty list if there is none."""
        setting = comparison.setting
        for baseline in comparison.baselines:
            trials = _paired(setting.row, baseline.row, comparison.needs_pairs)
            if trials and baseline.row.scored_clips == setting.row.scored_clips:
                return list(self._gains(comparison, baseline, *trials))
        return []

    def _gains(
        self, comparison: Comparison, baseline: Side, ours: Sequence[Trial], theirs: Sequence[Trial]
    ) -> Iterator[Gain]:
        setting = comparison.setting
        collars = (trial.metrics.get("event_collar_seconds") for trial in (*theirs, *ours))
        collar = next(filter(None, collars), None)
        # Where events are decoded by paths, a filter changes only PSDS.
        metrics = [metric for metric in comparison.metrics if metric in PSDS or not (collar and setting.method)]
        scores = [
            [self._draws(trial, side.method, collar or COLLAR_SECONDS, metrics) for trial in trials]
            for side, trials in ((setting, ours), (baseline, theirs))
        ]
        is_paired = [trial.seed for trial in ours] == [trial.seed for trial in theirs]
        for metric in metrics:
            if all(drawn[metric] is not None for side in scores for drawn in side):
                first, second = (np.array([drawn[metric] for drawn in side]) for side in scores)
                terms = [first - second] if is_paired else [first, -second]
                yield Gain([(setting, baseline)], metric, terms, self._recordings[ours[0]])

    def _draws(
        self, trial: Trial, method: Method | None, collar: float, metrics: Sequence[str]
    ) -> dict[str, np.ndarray | None]:
        drawn = self._drawn.setdefault((trial, method, collar), {})
        if new := [metric for metric in metrics if metric not in drawn]:
            folds = [self.load(run) for run in trial.runs]
            self._recordings[trial] = len({name for fold in folds for name in fold.reference.recordings.values()})
            found = {} if method else {metric: np.array([value]) for metric, value in trial.metrics.items()}
            found |= drawn_scores([fold.using(method) if method else fold for fold in folds], collar, new)
            drawn |= {metric: found.get(metric) for metric in new}
        return drawn


def _paired(row: Row, baseline: Row, needs_pairs: bool) -> tuple[Sequence[Trial], Sequence[Trial]] | None:
    """Return both rows' trials for their shared seeds. With under two, return all trials, unless `needs_pairs`."""
    seeds = {trial.seed for trial in row.trials} & {trial.seed for trial in baseline.trials}
    if len(seeds) < 2 and not needs_pairs:
        return row.trials, baseline.trials
    ours, theirs = ([trial for trial in each.trials if trial.seed in seeds] for each in (row, baseline))
    return (ours, theirs) if seeds else None


def pooled(gains: Sequence[Gain]) -> Iterator[Gain]:
    """Yield the mean of each difference that was measured on several data sets, with equal weights."""
    for alike in _grouped(gains, _question):
        if not _is_once_on_each(alike):  # Then the settings that both sides share must be the same too.
            groups = _grouped(alike, lambda gain: tuple(gain.sides[0][0].row.runs[0].changes or ()))
        else:
            groups = [alike]
        yield from (Gain.mean_of(group) for group in groups if len(group) > 1 and _is_once_on_each(group))


def _grouped(gains: Sequence[Gain], key: Callable[[Gain], Hashable]) -> list[list[Gain]]:
    groups = defaultdict(list)
    for gain in gains:
        groups[key(gain)].append(gain)
    return list(groups.values())


def _question(gain: Gain) -> Hashable:
    """Return a key for what is being compared. It omits shared settings, which may differ between data sets."""
    ((setting, baseline),) = gain.sides
    return gain.metric, setting.beside(baseline), baseline.beside(setting)


def _is_once_on_each(gains: Sequence[Gain]) -> bool:
    rows = [gain.sides[0][0].row for gain in gains]
    return len({row.runs[0].dataset for row in rows}) == len({row.scored_clips for row in rows}) == len(rows)
