"""Is the gain real? Each multi-task setting against its single-task baseline."""

from collections.abc import Callable, Iterator, Sequence
from functools import cache

import numpy as np
from tqdm import tqdm

from mtl_sed.reporting.bootstrap import DRAWS, Scored, drawn_scores, interval
from mtl_sed.reporting.formats import Cell, ReportTable
from mtl_sed.reporting.pooling import Row, Run, Trial, system_names

METRICS_OF_TASK = {
    "events": ("psds1_exact", "psds2_exact", "frame_f1", "frame_er"),
    "scene": ("scene_f1",),
    "tags": ("tag_f1_micro",),
}
LOWER_IS_BETTER = ("frame_er",)
OF_AUXILIARY_TASKS = ("experiment", "alpha", "tasks", "weighting.", "grouping.", "selection.metric")
METHOD = (
    f"The setting's test score less its baseline's, with a 95% interval from {DRAWS:,} paired draws of the recordings "
    "and of the seeds that both have. With one seed it leaves out the noise of training, and has no verdict. "
    "Intervals are not corrected for the number of comparisons."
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
        for metric in (metric for metric in METRICS_OF_TASK[task] if metric in draws(pairs[0][0])):
            gain = interval(np.array([draws(ours)[metric] - draws(theirs)[metric] for ours, theirs in pairs]))
            is_better = (gain.low > 0) != (metric in LOWER_IS_BETTER)
            verdict = "unclear" if gain.low <= 0 <= gain.high else "better" if is_better else "worse"
            rounded = [round(value, 4) + 0.0 for value in gain]
            lines.append(
                [names[id(row)], names[id(baseline)], len(pairs), metric, *rounded, verdict * (len(pairs) > 1)]
            )
    header = ["setting", "baseline", "seeds", "metric", "difference", "low", "high", "verdict"]
    return ReportTable("Against the single-task baseline", header, lines, [METHOD]) if lines else None, refusals


def _comparisons(rows: Sequence[Row]) -> Iterator[tuple[Row, str, list[Row]]]:
    """Each task of each multi-task row, with the rows that learn it alone, the most alike first."""
    for row in rows:
        for task in row.tasks if len(row.tasks) > 1 else ():
            if baselines := [other for other in rows if other.tasks == (task,)]:
                yield row, task, sorted(baselines, key=lambda other: _distance(row, other))


def _distance(row: Row, other: Row) -> tuple[int, int]:
    keys = [key for key in {*row.settings, *other.settings} if row.settings.get(key) != other.settings.get(key)]
    return sum(not key.startswith(OF_AUXILIARY_TASKS) for key in keys), len(keys)


def _paired_trials(row: Row, baseline: Row) -> list[tuple[Trial, Trial]]:
    if [run.scored_clips for run in row.runs] != [run.scored_clips for run in baseline.runs]:
        return []
    return [(ours, theirs) for ours in row.trials for theirs in baseline.trials if ours.seed == theirs.seed]
