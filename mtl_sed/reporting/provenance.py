"""Describing what a report's rows really ran, and on which data, so that none is mistaken for a paper's system."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import PurePath

from mtl_sed.core.errors import some
from mtl_sed.reporting.naming import setting_names, system_names
from mtl_sed.reporting.pooling import Row
from mtl_sed.reporting.published import paper_for

MOST_CHANGES = 25  # in a sentence; scores.csv has all of them
UNKNOWN = "not one of mtl-sed's experiments, so see its config.yaml"


def changes_of(row: Row) -> str:
    if row.members:
        return f"the mean of {', '.join(row.members)}"
    changes = row.runs[0].changes
    return UNKNOWN if changes is None else " ".join(changes)


def data_of(row: Row, is_short: bool = False) -> str:
    """Describe the row's data. A folder in DESED's or TUT's layout may hold something other than that corpus."""
    is_other = row.settings["dataset.name"] in ("desed", "tut") and not paper_for(row)
    run = row.runs[0]
    if is_short and run.data_root:  # A paper should not show where its author keeps files.
        run = replace(run, data_root=str(PurePath(*PurePath(run.data_root).parts[-2:])))
    return run.dataset + (", which is not the paper's whole test set" if is_other else "")


def what_ran(rows: Sequence[Row], short_paths: bool = False) -> list[str]:
    """Return sentences on what the rows' names omit: the changes that they share, their tasks and their data."""
    by_experiment, by_data, lines = defaultdict(list), defaultdict(list), []
    for name, row in zip(system_names(rows), rows, strict=True):
        if row.members:
            lines.append(f"{name} is {changes_of(row)}.")
        else:
            by_experiment[row.settings["experiment"]].append(row.runs[0].changes)
        by_data[data_of(row, short_paths)].append(name)
    for experiment, (first, *others) in by_experiment.items():
        if first is None:
            lines.append(f"{experiment} is {UNKNOWN}.")
        elif shared := [change for change in first if all(change in (other or ()) for other in others)]:
            lines.append(f"Changes from the standard experiment={experiment}: {some(shared, MOST_CHANGES)}.")
    by_tasks = defaultdict(list)
    for name, row in zip(setting_names(rows), rows, strict=True):
        by_tasks[" + ".join(row.tasks) + " alone" * (len(row.tasks) == 1)].append(name)
    if len(by_tasks) > 1:
        lines.append(f"Tasks: {'; '.join(f'{tasks} in {some(names, 3)}' for tasks, names in by_tasks.items())}.")
    for data, names in by_data.items():
        lines.append(f"Data{f' of {some(dict.fromkeys(names))}' if len(by_data) > 1 else ''}: {data}.")
    return lines
