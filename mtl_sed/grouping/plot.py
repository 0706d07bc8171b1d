"""The plot that explains automatic groups."""

from collections.abc import Mapping

from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter

from mtl_sed.grouping.settings import Groups, Measure
from mtl_sed.reporting.plots import LITERAL_TEXT, TALLEST_LANES

TITLES: dict[Measure, str] = {
    "duration": "Duration (seconds)",
    "stationarity": "Stationarity (1 is steady)",
    "pitch_variation": "Pitch variation (octaves)",
    "spectral_position": "Spectral position (Hz)",
}
LOGARITHMIC = ("duration", "spectral_position")


@LITERAL_TEXT
def plot_groups(groups: Groups, profiles: Mapping[str, Mapping[Measure, float]], used: tuple[Measure, ...]) -> Figure:
    """Plot a panel for each measure that was used, with a row for each class and a colour for each group."""
    rows = [(name, label) for name, labels in groups.items() for label in labels if label in profiles]
    colours = [f"C{list(groups).index(name)}" for name, _ in rows]
    figure = Figure(figsize=(3 + 2.6 * len(used), min(1.2 + 0.3 * len(rows), TALLEST_LANES)), layout="constrained")
    for axes, measure in zip(figure.subplots(1, len(used), sharey=True, squeeze=False)[0], used, strict=True):
        axes.scatter([profiles[label][measure] for _, label in rows], range(len(rows)), c=colours, zorder=2)
        axes.set_title(TITLES[measure], fontsize="medium")
        axes.grid(alpha=0.3)
        if measure in LOGARITHMIC:
            axes.locator_params("x", integer=True)
            axes.xaxis.set_major_formatter(FuncFormatter(lambda octaves, _: f"{2**octaves:.4g}"))
    figure.axes[0].set_yticks(range(len(rows)), [f"{label} ({name})" for name, label in rows])
    figure.axes[0].invert_yaxis()
    return figure
