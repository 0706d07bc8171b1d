"""Is the gain real? Each multi-task setting against its single-task baseline."""

from collections.abc import Callable, Iterator, Sequence
from functools import cache

import numpy as np
from tqdm import tqdm

from mtl_sed.errors import some
from mtl_sed.reporting.bootstrap import DRAWS, Difference, Scored, drawn_scores, interval
from mtl_sed.reporting.formats import Cell, ReportTable
from mtl_sed.reporting.pooling import Row, Run, Trial, system_names

METRICS_OF_TASK = {
    "events": ("psds1_exact", "psds2_exact", "frame_f1", "frame_er"),
    "scene": ("scene_f1",),
    "tags": ("tag_f1_micro",),
}
LOWER_IS_BETTER = ("frame_er",)
OF_AUXILIARY_TASKS = ("experiment", "alpha", "tasks", "weighting.", "grouping.", "selection.metric")
FEWEST_RECORDINGS = 10  # a bootstrap over fewer is far too sure
HEADER = (
    "setting",
    "baseline",
    "also differs in",
    "seeds",
    "recordings",
    "metric",
    "difference",
    "low",
    "high",
    "verdict",
)
METHOD = (
    f"The setting's test score less its baseline's, with a 95% interval from {DRAWS:,} paired draws of the recordings "
    f"and of the seeds that both have. With one seed, or fewer than {FEWEST_RECORDINGS} recordings, the interval is "
    "too narrow and gets no verdict. Intervals are not corrected for the number of comparisons."
)


def gain_table(rows: Sequence[Row], load: Callable[[Run], Scored]) -> tuple[ReportTable | None, list[str]]:
    """The table, and a message for each comparison that cannot be made."""
    names = {
        id(row): f"{name} alpha={row.settings['alpha']:g}" for name, row in zip(system_names(rows), rows, strict=True)
    }
    draws = cache(lambda trial: drawn_scores([load(run) for run in trial.runs]))
    lines: list[list[Cell]] = []
    refusals = []
    for row, task, baselines in tqdm(list(_comparisons(rows)), "Resampling", leave=False, delay=1, disable=None):
        if not (paired := [(other, pairs) for other in baselines if (pairs := _paired_trials(row, other))]):
            refusals.append(f"{names[id(row)]} has no {task} baseline that was scored on the same clips and seeds")
            continue
        baseline, pairs = paired[0]
        recordings = len({name for run in row.runs for name in load(run).reference.recordings.values()})
        what: list[Cell] = [
            names[id(row)],
            names[id(baseline)],
            some(_confounds(row, baseline), 3),
            len(pairs),
            recordings,
        ]
        for metric in (metric for metric in METRICS_OF_TASK[task] if metric in draws(pairs[0][0])):
            gain = interval(np.array([draws(ours)[metric] - draws(theirs)[metric] for ours, theirs in pairs]))
            verdict = _verdict(metric, gain) if len(pairs) > 1 and recordings >= FEWEST_RECORDINGS else ""
            lines.append([*what, metric, *(round(value, 4) + 0.0 for value in gain), verdict])
    return ReportTable("Against the single-task baseline", HEADER, lines, [METHOD]) if lines else None, refusals


def _verdict(metric: str, gain: Difference) -> str:
    if gain.low <= 0 <= gain.high:
        return "unclear"
    return "better" if (gain.low > 0) != (metric in LOWER_IS_BETTER) else "worse"


def _comparisons(rows: Sequence[Row]) -> Iterator[tuple[Row, str, list[Row]]]:
    """Each task of each multi-task row, with the rows that learn it alone, the most alike first."""
    for row in rows:
        for task in row.tasks if len(row.tasks) > 1 else ():
            if baselines := [other for other in rows if other.tasks == (task,)]:
                baselines.sort(key=lambda other: (len(_confounds(row, other)), len(_differences(row, other))))
                yield row, task, baselines


def _differences(row: Row, other: Row) -> list[str]:
    return sorted(key for key in {*row.settings, *other.settings} if row.settings.get(key) != other.settings.get(key))


def _confounds(row: Row, other: Row) -> list[str]:
    return [key for key in _differences(row, other) if not key.startswith(OF_AUXILIARY_TASKS)]


def _paired_trials(row: Row, baseline: Row) -> list[tuple[Trial, Trial]]:
    if [run.scored_clips for run in row.runs] != [run.scored_clips for run in baseline.runs]:
        return []
    return [(ours, theirs) for ours in row.trials for theirs in baseline.trials if ours.seed == theirs.seed]
