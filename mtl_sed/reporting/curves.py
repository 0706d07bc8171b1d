"""Reading and plotting a run's logged values. Each start or resumption of the run has its own CSV file."""

import csv
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from itertools import cycle
from pathlib import Path

from matplotlib.figure import Figure

from mtl_sed.reporting.plots import TASK_COLOURS

PANELS: dict[str, Callable[[str], bool]] = {
    "Loss": lambda key: key.startswith("train/loss") and key.count("/") <= 2,
    "Weights": lambda key: key.startswith("train/") and "weight" in key,
    "Validation": lambda key: key.startswith("validation/") and key.count("/") == 2,
    "Clips a second": lambda key: key == "train/clips_per_second",
}
TASK_OF_METRIC = dict.fromkeys(("psds1", "psds2", "event", "frame"), "events") | {"tag": "tags"}  # keyed by first word
DASHES = ("-", "--", ":", "-.", (0, (6, 1, 1, 1, 1, 1)))
# Release 0.4.0 logged these under other names, and the rest of a step's values without `train/`.
RENAMED = {"loss/total": "train/loss", "validation_seconds": "validation/seconds"}
UNPREFIXED = re.compile(r"(loss|weight)/.+|lr|consistency_weight|step_seconds|clips_per_second")


def read_curves(folder: Path) -> dict[str, dict[int, float]]:
    """Return the logged values by name and step. If a resumed run repeated a step, the later value is used."""
    curves: dict[str, dict[int, float]] = defaultdict(dict)
    for path in sorted(folder.glob("version_*/metrics.csv"), key=lambda path: int(path.parent.name.split("_")[1])):
        whole_lines = path.read_text().split("\n")[:-1]  # The last line is incomplete if the run was killed.
        for row in csv.DictReader(whole_lines):
            step = int(row.pop("step"))
            for name, value in row.items():
                if value:
                    curves[RENAMED.get(name, f"train/{name}" if UNPREFIXED.fullmatch(name) else name)][step] = float(
                        value
                    )
    return curves


def plot_curves(curves: Mapping[str, Mapping[int, float]]) -> Figure:
    """A task has one colour in all panels, and its lines differ in their dashes."""
    figure = Figure(figsize=(13, 7), layout="constrained")
    for axes, (title, belongs) in zip(figure.subplots(2, 2, sharex=True).flat, PANELS.items(), strict=True):
        dashes: dict[str, Iterator] = defaultdict(lambda: cycle(DASHES))
        for name in filter(belongs, curves):
            steps, values = zip(*sorted(curves[name].items()), strict=True)
            style = {"color": (colour := _colour(name)), "linestyle": next(dashes[colour])}
            axes.plot(steps, values, marker="." if len(steps) < 50 else "", label=name.split("/", 1)[-1], **style)
        axes.set(title=title, xlabel="Step")
        axes.grid(alpha=0.3)
        if axes.lines:
            axes.legend(frameon=False, loc="upper left", bbox_to_anchor=(1, 1), handlelength=3)
    return figure


def _colour(name: str) -> str:
    """Return the colour of a logged value's task, or black if it belongs to no built-in task."""
    words = re.split(r"[/_]", name)
    tasks = (TASK_OF_METRIC.get(word, word) for word in words)
    return next((TASK_COLOURS[task] for task in tasks if task in TASK_COLOURS), "black")
