"""The tables of a report."""

from collections import defaultdict
from collections.abc import Sequence

from mtl_sed.reporting.formats import Cell, ReportTable
from mtl_sed.reporting.naming import setting_names, system_names
from mtl_sed.reporting.pooling import Row, best_on_validation
from mtl_sed.reporting.provenance import changes_of, data_of
from mtl_sed.reporting.published import paper_for, published_figures

METRICS = (
    *("event_f1", "psds1", "psds2", "psds1_exact", "psds2_exact", "collar_f1_macro", "intersection_f1"),
    *("segment_f1_micro", "segment_er", "segment_mpauc", "frame_f1", "frame_er"),
    *("scene_f1", "tag_f1_macro", "tag_map"),
)
METHOD = (
    "Test scores, as the mean ± the sample deviation over seeds. Folds are pooled by their counts. "
    "The best alpha is the one with the highest validation score, which is the metric that chose each network."
)


def metrics_of(rows: Sequence[Row]) -> list[str]:
    auxiliary = (f"{task}_f1" for row in rows for task in row.tasks[1:])
    return [metric for metric in dict.fromkeys([*METRICS, *auxiliary]) if any(row.values(metric) for row in rows)]


def best_alphas(rows: Sequence[Row]) -> list[Row]:
    """Return each system's best row on validation. Single-task rows compete too, if only their alpha differs."""
    rivals = defaultdict(list)
    rows = [row for row in rows if not row.members]
    for name, row in zip(system_names(rows), rows, strict=True):
        rivals[name, row.used_labels].append(row)
    for (_, data), group in rivals.items():
        alone = [row for row in rows if len(row.tasks) == 1 and row.used_labels == data and row not in group]
        group.extend(row for row in alone if row.differences(group[0]) == ["alpha"] and len(group[0].tasks) > 1)
    return [best for group in rivals.values() if len(group) > 1 and (best := best_on_validation(group))]


def score_table(rows: Sequence[Row]) -> ReportTable:
    metrics, has_folds = metrics_of(rows), any(run.fold for row in rows for run in row.runs)
    published = [metric for metric in METRICS if any(metric in published_figures(row) for row in rows)]
    best, lines = best_alphas(rows), []
    for name, row in zip(system_names(rows), rows, strict=True):
        totals = row.trials[0].metrics
        line: list[Cell] = [name, "" if row.members else "learned" if row.alpha is None else row.alpha]
        line.append(len(row.trials))
        line += [" ".join(str(run.fold) for run in row.runs if run.fold)] if has_folds else []
        line += [f"{totals['clips_scored']} of {totals['clips_listed']}", *map(row.values, metrics)]
        line += map(published_figures(row).get, published)
        line.append([row.validation_score([trial.seed]) for trial in row.trials])
        lines.append([*line, "best" if row in best else "", changes_of(row), data_of(row)])
    header = ["system", "alpha", "seeds", *(["folds"] if has_folds else []), "clips", *metrics]
    footnotes = dict.fromkeys(paper.footnote for row in rows if (paper := paper_for(row)) and published_figures(row))
    header += [*(f"published {metric}" for metric in published), "validation", "best alpha", "changes", "data"]
    return ReportTable("Scores", header, lines, [METHOD, *footnotes], csv_only=2)


def event_table(rows: Sequence[Row]) -> ReportTable | None:
    """Return each event class's frame F1 and error rate, as in Tonami et al.'s Table 3."""
    header, columns = ["event"], []
    for name, row in zip(setting_names(rows), rows, strict=True):
        if frames := [counts["frame"] for trial in row.trials if "frame" in (counts := trial.counts)]:
            header += [f"{name} {metric}" for metric in ("F", "ER")]
            columns += [[counts.class_f1 for counts in frames], [counts.class_error_rates for counts in frames]]
    events = sorted({event for column in columns for event in column[0]})
    lines: list[list[Cell]] = [
        [event, *([seed[event] for seed in column if event in seed] for column in columns)] for event in events
    ]
    note = "F and ER on 20 ms frames. An event's ER is its errors over the reference frames of all events."
    return ReportTable("Each class, scored on frames", header, lines, [note]) if events else None
