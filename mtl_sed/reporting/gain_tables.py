"""A report's comparisons as tables."""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from tqdm import tqdm

from mtl_sed.core.errors import some
from mtl_sed.reporting.bootstrap import DRAWS, Scored
from mtl_sed.reporting.comparisons import Comparison, Side, confounds, with_baselines, with_controls, with_single_tasks
from mtl_sed.reporting.formats import Cell, ReportTable
from mtl_sed.reporting.gains import FEWEST_RECORDINGS, Gain, Judge, pooled
from mtl_sed.reporting.intervals import MOST_SEEDS, seeds_to_settle
from mtl_sed.reporting.naming import data_names, setting_names
from mtl_sed.reporting.pooling import Row, Run

MEASURED = ("seeds", "recordings", "metric", "difference", "low", "high", "verdict", "seeds to settle")
METHOD = (
    f"The setting's test score minus its baseline's, with a 95% interval from {DRAWS:,} paired draws of the recordings "
    f"and of the seeds. With one seed, or fewer than {FEWEST_RECORDINGS} recordings, the interval is "
    "too narrow and gets no verdict. Intervals are not corrected for the number of comparisons. "
    "The last column is a rough estimate of how many seeds would give an unclear difference a verdict."
)
POOLED = "Each data set counts alike. The interval holds for these data sets, and says nothing of others."


class Compared(NamedTuple):
    tables: dict[str, ReportTable]  # those that have lines, by their files' names
    gains: list[Gain]  # on single data sets
    refusals: list[str]  # a message for each comparison that cannot be made


def gain_tables(rows: Sequence[Row], load: Callable[[Run], Scored]) -> Compared:
    names = dict(zip(map(id, rows), setting_names(rows), strict=True))
    data = dict(zip(map(id, rows), data_names(rows), strict=True))
    judge, refusals = Judge(load), []

    def name(side: Side) -> str:
        return names[id(side.row)] + (f" with {side.method}" if side.method else "")

    def gains_of(comparisons: Iterable[Comparison]) -> list[Gain]:
        gains = []
        for comparison in tqdm(list(comparisons), "Resampling", leave=False, delay=1, disable=None):
            gains += (found := judge.gains(comparison))
            if not found:
                same = "clips and seeds" if comparison.needs_pairs else "clips"
                lacks = f"has no {comparison.task} baseline that was scored on the same {same}"
                refusals.append(f"{name(comparison.setting)} {lacks}")
        return gains

    def line(gain: Gain) -> list[Cell]:
        ((setting, baseline),) = gain.sides
        return [name(setting), name(baseline), some(confounds(setting.row, baseline.row), 3), *_measured(gain)]

    def pooled_line(gain: Gain) -> list[Cell]:
        (setting, baseline), sets = gain.sides[0], (data[id(side.row)] for side, _ in gain.sides)
        return [setting.beside(baseline), baseline.beside(setting), ", ".join(sets), *_measured(gain)]

    trained = [row for row in rows if not row.members]  # An ensemble has no alpha, and is no task's baseline.
    found = {
        ("baseline", "Against the baseline"): gains_of(with_baselines(rows)),
        ("gains", "Against the single-task baseline"): gains_of(with_single_tasks(trained)),
        ("controls", "Against other controls"): gains_of(with_controls(trained)),
    }
    header = ("setting", "baseline", "also differs in", *MEASURED)
    tables = {file: ReportTable(title, header, [*map(line, gains)], [METHOD]) for (file, title), gains in found.items()}
    # A comparison that two tables make is pooled once.
    means = dict.fromkeys(tuple(pooled_line(gain)) for gains in found.values() for gain in pooled(gains))
    header = ("setting", "baseline", "data sets", *MEASURED)
    tables["pooled"] = ReportTable("The mean over data sets", header, list(means), [METHOD, POOLED])
    filled = {file: table for file, table in tables.items() if table.rows}
    return Compared(filled, [gain for gains in found.values() for gain in gains], refusals)


def _measured(gain: Gain) -> list[Cell]:
    counts, verdict = list(dict.fromkeys(map(len, gain.terms))), gain.verdict
    figures = [round(value, 4) + 0.0 for value in gain.difference or [gain.value]]
    needed = (seeds_to_settle(gain.terms) or f"over {MOST_SEEDS}") if verdict == "unclear" else None
    seeds = counts[0] if len(counts) == 1 else " and ".join(map(str, counts))
    return [seeds, gain.recordings, gain.metric, *[*figures, None, None][:3], verdict, needed]
