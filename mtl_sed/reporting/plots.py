"""Figures, drawn without pyplot so that they need no display and share no state."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from mtl_sed.core.labels import Event
from mtl_sed.io.files import replacing
from mtl_sed.scoring.psds import MAX_FALSE_POSITIVES, Curve, overall_curve

LITERAL_TEXT = matplotlib.rc_context({"text.parse_math": False})  # a $ in a label is not mathematics
LONGEST_LEGEND = 18
EVENT_COLOURS = {"reference": "#444444", "detected": "#e6550d"}
TASK_COLOURS = {"events": "C0", "scene": "C1", "tags": "C2", "acc": "C3", "boundaries": "C4"}
TALLEST_LANES = 60  # inches


def save(figure: Figure, path: Path) -> None:
    with replacing(path) as draft:
        figure.savefig(draft, dpi=110)


@matplotlib.rc_context({"pdf.fonttype": 42})  # Publishers refuse the default, which is Type 3.
def save_for_paper(figure: Figure, path: Path) -> None:
    """Save the figure, and a PDF copy beside it."""
    save(figure, path)
    save(figure, path.with_suffix(".pdf"))


@LITERAL_TEXT
def psd_roc(curves: Mapping[str, Mapping[str, Curve]]) -> Figure:
    """Plot a panel for each scenario, with each class's curve and the overall one, whose area is the PSDS."""
    figure = Figure(figsize=(11, 4.2), layout="constrained")
    for axes, (name, by_class) in zip(figure.subplots(1, len(curves), sharey=True), curves.items(), strict=True):
        overall = overall_curve(by_class.values())
        for label, curve in by_class.items():
            _staircase(axes, curve, label=label if len(by_class) <= LONGEST_LEGEND else None, linewidth=1, alpha=0.7)
        _staircase(axes, overall, label="mean minus deviation", color="black", linewidth=2.5)
        axes.set(title=f"{name}_exact = {overall.area:.3f}", xlabel="Effective false positives an hour")
        axes.set(xlim=(0, MAX_FALSE_POSITIVES), ylim=(0, 1.02))
        axes.grid(alpha=0.3)
    figure.axes[0].set_ylabel("True-positive rate")
    figure.legend(*figure.axes[0].get_legend_handles_labels(), loc="outside right upper", frameon=False)
    return figure


def _staircase(axes: Axes, curve: Curve, **style: Any) -> None:
    axes.stairs(curve.true_positives, np.append(curve.false_positives, MAX_FALSE_POSITIVES), baseline=None, **style)


@LITERAL_TEXT
def clip_events(
    title: str, levels: np.ndarray, seconds: float, reference: Sequence[Event] | None, detected: Sequence[Event]
) -> Figure:
    """Plot a spectrogram, (bands, frames) in decibels, above a lane for each class that occurs or is detected."""
    kinds = {"detected": detected} if reference is None else {"reference": reference, "detected": detected}
    labels = sorted({event.label for events in kinds.values() for event in events})
    lanes_height = min(0.4 * max(len(labels), 2), TALLEST_LANES)
    figure = Figure(figsize=(10, 3.6 + lanes_height), layout="constrained")
    spectrogram, lanes = figure.subplots(2, sharex=True, height_ratios=[2.6, lanes_height])
    spectrogram.imshow(levels, origin="lower", aspect="auto", cmap="magma", extent=(0, seconds, 0, len(levels)))
    spectrogram.set(title=title, ylabel="Mel band")
    share = 0.8 / len(kinds)
    for place, (kind, events) in enumerate(kinds.items()):
        spans = defaultdict(list)
        for label, onset, offset in events:
            spans[label].append((onset, offset - onset))
        for label, bars in spans.items():
            top = labels.index(label) - 0.38 + place * share
            lanes.broken_barh(bars, (top, share - 0.04), color=EVENT_COLOURS[kind])
    lanes.set(xlabel="Seconds", xlim=(0, seconds), ylim=(max(len(labels), 1) - 0.5, -0.5))
    lanes.set_yticks(range(len(labels)), labels)
    if reference is not None:
        handles = [Patch(color=colour, label=name) for name, colour in EVENT_COLOURS.items()]
        figure.legend(handles=handles, loc="outside lower right", ncols=2, frameon=False)
    return figure


@LITERAL_TEXT
def confusion_matrix(confusion: Mapping[str, Mapping[str, int]]) -> Figure:
    scenes, counts = list(confusion), np.array([list(row.values()) for row in confusion.values()])
    figure = Figure(figsize=(2.5 + 0.7 * len(scenes), 2 + 0.7 * len(scenes)), layout="constrained")
    axes = figure.subplots()
    shares = counts / counts.sum(1, keepdims=True).clip(1)
    axes.imshow(shares, cmap="Blues", vmin=0, vmax=1)
    for (row, column), count in np.ndenumerate(counts):
        axes.text(column, row, str(count), ha="center", va="center", color="w" if shares[row, column] > 0.5 else "k")
    axes.set_xticks(range(len(scenes)), scenes, rotation=30, ha="right")
    axes.set_yticks(range(len(scenes)), scenes)
    axes.set(xlabel="Chosen scene", ylabel="True scene", title="Clips")
    return figure


@LITERAL_TEXT
def class_durations(seconds: Mapping[str, tuple[float, float]]) -> Figure:
    """Plot each class's mean and median event length, shortest first, as in Khandelwal and Das's Figure 1."""
    labels = sorted(seconds, key=lambda label: seconds[label])
    figure = Figure(figsize=(min(3 + 0.45 * len(labels), 50), 4.5), layout="constrained")
    axes = figure.subplots()
    for index, name in enumerate(("mean", "median")):
        axes.bar(np.arange(len(labels)) + 0.4 * index - 0.2, [seconds[c][index] for c in labels], 0.4, label=name)
    axes.set_xticks(range(len(labels)), labels, rotation=45, ha="right")
    axes.set(ylabel="Seconds", title="Length of the training events")
    figure.legend(loc="outside right upper", frameon=False)
    return figure
