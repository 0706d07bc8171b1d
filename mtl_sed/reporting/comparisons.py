"""Choosing which rows of a report to compare with each other."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from mtl_sed.reporting.pooling import Row, best_on_validation
from mtl_sed.scoring.postprocessing import Method

METRICS_OF_TASK = {
    "events": ("event_f1", "psds1_exact", "psds2_exact", "psds_sum", "frame_f1", "frame_er"),
    "scene": ("scene_f1",),
    "tags": ("tag_f1_micro",),
}
FURTHER_METRICS = {  # added when the user names the baseline
    "events": (
        *("event_f1_macro", "collar_f1_macro", "collar_f1_micro", "segment_f1_macro", "segment_f1_micro"),
        *("segment_er", "psds1", "psds2", "intersection_f1", "segment_mpauc"),
    ),
    "scene": ("scene_f1_macro",),
    "tags": ("tag_f1_macro", "tag_map"),
}
OF_WEIGHTS = ("alpha", "weighting.")
OF_AUXILIARY_TASKS = ("experiment", "tasks", "grouping.", "selection.metric", *OF_WEIGHTS)


class Side(NamedTuple):
    row: Row
    method: Method | None = None  # of post-processing, in place of each run's own

    def beside(self, other: "Side") -> str:
        """Name this row by what sets it apart from `other`, so that the name is the same on every data set."""
        row, shared = self.row, other.row.runs[0].changes or ()
        changes = [] if row.members else [change for change in row.runs[0].changes or () if change not in shared]
        alpha = [] if row.members or row.alpha in (None, other.row.alpha) else [f"alpha={row.alpha:g}"]
        return " ".join([row.settings["experiment"], *changes, *alpha, *(["with", self.method] if self.method else [])])


class Comparison(NamedTuple):
    setting: Side
    task: str
    baselines: list[Side]  # the first that was scored on the same clips and seeds is taken
    is_asked_for: bool = False
    only: tuple[str, ...] = ()  # the metrics to compare, in place of all those of the task

    @property
    def metrics(self) -> tuple[str, ...]:
        return self.only or METRICS_OF_TASK[self.task] + FURTHER_METRICS[self.task] * self.is_asked_for

    @property
    def needs_pairs(self) -> bool:
        return not self.is_asked_for


def with_baselines(rows: Sequence[Row]) -> Iterator[Comparison]:
    """Compare each row with the baselines that the user named, in each task that both have scores for."""
    baselines = [row for row in rows if row.is_baseline]
    for row in (row for row in rows if baselines and not row.is_baseline):
        ranked = sorted(baselines, key=lambda other: len(row.differences(other)))
        for task in (task for task in row.tasks if task in METRICS_OF_TASK):
            rivals = [Side(other) for other in ranked if task in other.tasks]
            if rivals or task == row.tasks[0]:
                yield Comparison(Side(row), task, rivals, is_asked_for=True)


def with_single_tasks(rows: Sequence[Row]) -> Iterator[Comparison]:
    """Compare each task of each multi-task row with the rows that learn that task alone, the most similar first."""
    for row in rows:
        for task in row.tasks if len(row.tasks) > 1 else ():
            if baselines := [other for other in rows if other.tasks == (task,)]:
                baselines.sort(key=lambda other: (len(confounds(row, other)), len(row.differences(other))))
                yield Comparison(Side(row), task, [*map(Side, baselines)])


def with_controls(rows: Sequence[Row]) -> Iterator[Comparison]:
    """Compare ACC groups with random ones, learned weights with the best alpha, and boxes with median filters."""

    def is_random(row: Row) -> bool:
        return row.settings.get("grouping.method") == "random"

    def alike(row: Row, but_for: tuple[str, ...]) -> list[Row]:
        rivals = (other for other in rows if other.tasks == row.tasks and other.used_labels == row.used_labels)
        return [other for other in rivals if all(key.startswith(but_for) for key in row.differences(other))]

    for row in rows:
        if "acc" in row.tasks and not is_random(row) and (dealt := [*filter(is_random, alike(row, ("grouping.",)))]):
            yield Comparison(Side(row), row.tasks[0], [*map(Side, dealt)])
    for row in rows:
        swept = [other for other in alike(row, OF_WEIGHTS) if other.alpha is not None] if row.alpha is None else []
        if best := best_on_validation(swept):
            yield Comparison(Side(row), row.tasks[0], [Side(best)])
    for row in rows:
        method = row.settings.get("post_processing.method")
        if row.tasks[0] == "events" and method in ("boxes", "csebbs", "best"):
            yield Comparison(Side(row, "csebbs" if method == "csebbs" else "boxes"), "events", [Side(row, "median")])


def confounds(row: Row, other: Row) -> list[str]:
    keys = [key for key in row.differences(other) if not key.startswith(OF_AUXILIARY_TASKS)]
    return keys or ["data"] * (row.used_labels != other.used_labels)
