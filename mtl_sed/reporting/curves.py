"""Reading and plotting a run's logged values, which are in a CSV file for each start."""

import csv
import re
from collections import defaultdict
from collections.abc import Callable, Mapping
from pathlib import Path

from matplotlib.figure import Figure

PANELS: dict[str, Callable[[str], bool]] = {
    "Loss": lambda key: key.startswith("train/loss") and key.count("/") <= 2,
    "Weights": lambda key: key.startswith("train/") and "weight" in key,
    "Validation": lambda key: key.startswith("validation/") and key.count("/") == 2,
    "Clips a second": lambda key: key == "train/clips_per_second",
}
# Release 0.4.0 logged these under other names, and the rest of a step's values without `train/`.
RENAMED = {"loss/total": "train/loss", "validation_seconds": "validation/seconds"}
UNPREFIXED = re.compile(r"(loss|weight)/.+|lr|consistency_weight|step_seconds|clips_per_second")


def read_curves(folder: Path) -> dict[str, dict[int, float]]:
    """Name -> step -> value, over all starts. A step that was taken again counts as it was last."""
    curves: dict[str, dict[int, float]] = defaultdict(dict)
    for path in sorted(folder.glob("version_*/metrics.csv"), key=lambda path: int(path.parent.name.split("_")[1])):
        whole_lines = path.read_text().split("\n")[:-1]  # a kill may have cut the last one short
        for row in csv.DictReader(whole_lines):
            step = int(row.pop("step"))
            for name, value in row.items():
                if value:
                    curves[RENAMED.get(name, f"train/{name}" if UNPREFIXED.fullmatch(name) else name)][step] = float(
                        value
                    )
    return curves


def plot_curves(curves: Mapping[str, Mapping[int, float]]) -> Figure:
    figure = Figure(figsize=(11, 7), layout="constrained")
    for axes, (title, belongs) in zip(figure.subplots(2, 2, sharex=True).flat, PANELS.items(), strict=True):
        for name in filter(belongs, curves):
            steps, values = zip(*sorted(curves[name].items()), strict=True)
            axes.plot(steps, values, marker="." if len(steps) < 50 else "", label=name.split("/", 1)[-1])
        axes.set(title=title, xlabel="Step")
        axes.grid(alpha=0.3)
        if axes.lines:
            axes.legend(frameon=False)
    return figure
