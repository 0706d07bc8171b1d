"""Scores against the weight of the tasks: Tonami et al.'s Figure 2."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import cycle
from statistics import fmean

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.typing import LineStyleType

from mtl_sed.reporting.formats import deviation
from mtl_sed.reporting.naming import by_data_set, data_names, system_names
from mtl_sed.reporting.paper_tables import METRICS, expected_metrics
from mtl_sed.reporting.plots import LITERAL_TEXT, TASK_COLOURS
from mtl_sed.reporting.pooling import Row

MARKERS = "osD^vP*X"
DASHES: tuple[LineStyleType, ...] = ("--", ":", "-.")
NUDGE = 0.06  # between systems, in steps of alpha, so that their bars do not hide each other


@LITERAL_TEXT
def against_alpha(rows: Sequence[Row]) -> Figure:
    """Plot a row of panels for each data set. Colours are tasks, markers systems, and level lines single-task runs."""
    groups = by_data_set(rows)
    width = max(len(expected_metrics(group)) for group in groups)
    figure = Figure(figsize=(1 + 3.2 * max(width, 2), 3.8 * len(groups)), layout="constrained")
    parts = figure.subfigures(len(groups), squeeze=False)[:, 0]
    for part, group, data in zip(parts, groups, data_names([group[0] for group in groups]), strict=True):
        systems, alone = defaultdict(list), []
        for name, row in zip(system_names(group), group, strict=True):
            if len(row.tasks) > 1:
                systems[name].append(row)
            else:
                alone.append((f"{name}, {row.tasks[0]} alone", row))
        keys = expected_metrics(group)
        for axes, key in zip(part.subplots(1, len(keys), squeeze=False)[0], keys, strict=True) if keys else ():
            _panel(axes, key, list(systems.values()), [row for _, row in alone])
        handles = [Line2D([], [], color="grey", marker=marker) for marker, _ in zip(cycle(MARKERS), systems)]
        handles += [Line2D([], [], color="grey", linestyle=dash) for dash, _ in zip(cycle(DASHES), alone)]
        part.legend(
            handles, [*systems, *(name for name, _ in alone)], loc="outside lower center", ncols=2, frameon=False
        )
        if len(groups) > 1:
            part.suptitle(data)
    return figure


def _panel(axes: Axes, key: str, systems: Sequence[Sequence[Row]], alone: Sequence[Row]) -> None:
    """Plot one metric against alpha, evenly spaced, with learned weights last. Spreads are deviations over seeds."""
    metric = METRICS[key]
    scale, colour = 100 if metric.is_percent else 1, TASK_COLOURS[metric.task]
    alphas = sorted({row.alpha for rows in systems for row in rows}, key=lambda each: np.inf if each is None else each)

    def summary(row: Row) -> tuple[float, float]:
        return scale * fmean(row.values(key)), scale * (deviation(row.values(key)) or 0)

    for number, (marker, rows) in enumerate(zip(cycle(MARKERS), systems)):
        if points := [(alphas.index(row.alpha), *summary(row)) for row in rows if row.values(key)]:
            places, means, spreads = np.transpose(points)
            places += NUDGE * (number - (len(systems) - 1) / 2)
            axes.errorbar(places, means, spreads, marker=marker, capsize=3, color=colour)
    for dash, row in zip(cycle(DASHES), alone):
        if row.values(key):
            mean, spread = summary(row)
            axes.axhline(mean, color=colour, linestyle=dash)
            axes.axhspan(mean - spread, mean + spread, color=colour, alpha=0.1, linewidth=0)
    axes.set_xticks(range(len(alphas)), ["learned" if alpha is None else f"{alpha:g}" for alpha in alphas])
    axes.set(xlabel="alpha" if alphas else "", ylabel=metric.heading, xlim=(-0.5, max(len(alphas), 1) - 0.5))
    axes.grid(alpha=0.3)
