"""The answers, from the runs that have finished, as Markdown tables."""

from collections.abc import Iterable, Sequence
from functools import cache, partial
from pathlib import Path
from statistics import fmean

from benchmarks.evidence.questions import Question
from benchmarks.evidence.runs import Setting, sides_of
from mtl_sed.commands.report_rows import load_scored, read_rows
from mtl_sed.reporting.comparisons import Comparison, Side
from mtl_sed.reporting.gains import Gain, Judge
from mtl_sed.reporting.pooling import Row

METRIC = "event_f1"
DIFFERENCES = ("gain on validation", "gain on test", "95% interval", "verdict")


def print_tables(questions: Iterable[Question], out: Path) -> None:
    """A table for each question, and then their means over the data sets."""
    judges = Judge(partial(load_scored, side="validation")), Judge(load_scored)
    means = []
    for question in questions:
        pairs = {name: [_row(setting, out) for setting in sides_of(question, name)] for name in question.data_sets}
        comparisons = {
            name: Comparison(Side(row), "events", [Side(baseline)], only=(METRIC,))
            for name, (row, baseline) in pairs.items()
            if row and baseline and _seeds(row) & _seeds(baseline)
        }
        gains = {name: [judge.gains(each)[0] for judge in judges] for name, each in comparisons.items()}
        if gains:
            lines = [
                [name, *_scores(test), *_differences(validation, test)] for name, (validation, test) in gains.items()
            ]
            _print(question.title, ("data", "seeds", "without", "with", *DIFFERENCES), lines)
            validation, test = map(Gain.mean_of, zip(*gains.values(), strict=True))
            means.append([question.title, str(len(gains)), *_differences(validation, test), validation.verdict])
    _print("The mean over data sets", ("change", "data sets", *DIFFERENCES, "verdict on validation"), means)


@cache
def _row(setting: Setting, out: Path) -> Row | None:
    finished = sorted(path.parent for path in setting.folder(out).glob("*/metrics.json"))
    (row,) = read_rows(finished) if finished else [None]
    return row


def _seeds(row: Row) -> set[int]:
    return {trial.seed for trial in row.trials}


def _scores(gain: Gain) -> list[str]:
    """The number of seeds that both sides have, and each side's mean over those."""
    ((setting, baseline),) = gain.sides
    seeds = _seeds(setting.row) & _seeds(baseline.row)
    means = (fmean(t.metrics[METRIC] for t in side.row.trials if t.seed in seeds) for side in (baseline, setting))
    return [str(len(seeds)), *(f"{mean:.3f}" for mean in means)]


def _differences(validation: Gain, test: Gain) -> list[str]:
    _, low, high = test.difference
    return [f"{validation.value:+.3f}", f"{test.value:+.3f}", f"{low:+.3f} to {high:+.3f}", test.verdict]


def _print(title: str, header: Sequence[str], lines: Iterable[Sequence[str]]) -> None:
    rows = (f"| {' | '.join(line)} |" for line in (header, ["---"] * len(header), *lines))
    print(f"\n### {title}\n", *rows, sep="\n", flush=True)
