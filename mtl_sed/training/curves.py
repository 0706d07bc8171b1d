"""A run's logged values: a CSV file for each start, and their plot."""

import csv
from collections import defaultdict
from collections.abc import Callable, Mapping
from pathlib import Path

from lightning_fabric.loggers import CSVLogger
from matplotlib.figure import Figure

from mtl_sed import ranks

Listener = Callable[[Mapping[str, float]], None]
PANELS: dict[str, Callable[[str], bool]] = {
    "Loss": lambda key: key.startswith("loss/") and key.count("/") == 1,
    "Weights": lambda key: "weight" in key,
    "Validation": lambda key: key.startswith("validation/"),
    "Clips a second": lambda key: key == "clips_per_second",
}


class Curves:
    """The first rank writes them, and passes each row on to the `listener`."""

    def __init__(self, folder: Path, steps_per_epoch: int, listener: Listener) -> None:
        self.file = CSVLogger(folder.parent, folder.name, flush_logs_every_n_steps=1) if ranks.index() == 0 else None
        self.steps_per_epoch = steps_per_epoch
        self.listener = listener

    def add(self, step: int, values: Mapping[str, float]) -> None:
        if self.file:
            row = {"step": step, "epoch": (step - 1) // self.steps_per_epoch, **values}
            self.file.log_metrics(dict(row), step)
            self.file.save()
            self.listener(row)


def read_curves(folder: Path) -> dict[str, dict[int, float]]:
    """Name -> step -> value, over all starts. A step that was taken again counts as it was last."""
    curves: dict[str, dict[int, float]] = defaultdict(dict)
    for path in sorted(folder.glob("version_*/metrics.csv"), key=lambda path: int(path.parent.name.split("_")[1])):
        whole_lines = path.read_text().split("\n")[:-1]  # a kill may have cut the last one short
        for row in csv.DictReader(whole_lines):
            step = int(row.pop("step"))
            for name, value in row.items():
                if value:
                    curves[name][step] = float(value)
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
