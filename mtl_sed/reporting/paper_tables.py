"""Short booktabs tables for a paper: each data set's usual metrics, under their usual names, with the best in bold."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import batched, product
from statistics import fmean
from typing import NamedTuple

from mtl_sed.reporting.formats import deviation, latex_text
from mtl_sed.reporting.gains import LOWER_IS_BETTER, Gain
from mtl_sed.reporting.naming import by_data_set, setting_names, system_names
from mtl_sed.reporting.pooling import Row
from mtl_sed.reporting.provenance import what_ran

CLASSES_A_TABLE, SYSTEMS_A_TABLE, COMPARISONS_A_TABLE = 40, 5, 6  # as many as fit on a page


class Metric(NamedTuple):
    name: str
    meaning: str = ""  # where the name is used for several things
    is_percent: bool = True
    task: str = "events"

    @property
    def heading(self) -> str:
        return self.name + " (%)" * self.is_percent

    def rounded(self, value: float, sign: str = "") -> str:
        return f"{100 * value:{sign}.1f}" if self.is_percent else f"{value:{sign}.3f}"


METRICS = {
    "psds1": Metric("PSDS1", "PSDS is taken at 50 thresholds", False),
    "psds2": Metric("PSDS2", is_percent=False),
    "psds1_exact": Metric("PSDS1", "PSDS is taken over all thresholds", False),
    "psds2_exact": Metric("PSDS2", is_percent=False),
    "event_f1": Metric("Event F1", "Event F1 counts all classes together, at a collar of {collar} ms"),
    "collar_f1_macro": Metric("Collar F1", "Collar F1 is the mean over classes, at a collar of 200 ms"),
    "intersection_f1": Metric("Intersection F1"),
    "frame_f1": Metric("F1", "F1 and ER are taken on frames of 20 ms"),
    "frame_er": Metric("ER", is_percent=False),
    "scene_f1": Metric("Scene F1", task="scene"),
    "tag_f1_macro": Metric("Tag F1", task="tags"),
    "tag_map": Metric("mAP", is_percent=False, task="tags"),
}
EXPECTED = {  # the metrics that papers on each corpus usually report
    "desed": ("psds1", "psds2", "collar_f1_macro", "intersection_f1"),
    "tut": ("frame_f1", "frame_er"),
}
OTHERWISE = ("event_f1", "collar_f1_macro", "psds1_exact", "psds2_exact")
OF_OTHER_TASKS = ("scene_f1", "tag_f1_macro", "tag_map")
BY_CLASS = {
    "event_f1": "Event F1 at a collar of {collar} ms",
    "collar_f1": "Event F1 at a collar of 200 ms",
    "frame_f1": "F1 on frames of 20 ms",
    "tag_f1": "Tag F1",
}
EXPECTED_BY_CLASS = {"desed": "collar_f1", "tut": "frame_f1"}
RESAMPLED_FORMS = {"psds1": "psds1_exact", "psds2": "psds2_exact"}  # PSDS at 50 thresholds has no interval.
GAINS = (
    "Differences in test scores, with 95% intervals from a bootstrap over recordings and seeds. "
    "The intervals are not corrected for the number of comparisons."
)


def paper_scores(rows: Sequence[Row]) -> str:
    """Return a LaTeX table of scores for each data set."""
    return "\n".join(map(_scores, by_data_set(rows)))


def paper_classes(rows: Sequence[Row]) -> str:
    return "\n".join(table for group in by_data_set(rows) for table in _classes(group))


def paper_gains(rows: Sequence[Row], gains: Sequence[Gain]) -> str:
    """Return a LaTeX table of differences for each data set. Each comparison has a heading, and a line a metric."""
    return "\n".join(table for group in by_data_set(rows) for table in _gains(group, gains))


def expected_metrics(rows: Sequence[Row]) -> list[str]:
    """Return the usual metrics that these rows of one data set have. Pooled folds have only count-based metrics."""

    def available(keys: Sequence[str]) -> list[str]:
        return [key for key in keys if any(row.values(key) for row in rows)]

    of_events = available(EXPECTED.get(rows[0].settings["dataset.name"], OTHERWISE)) or available(EXPECTED["tut"])
    return of_events + available(OF_OTHER_TASKS)


def _scores(rows: Sequence[Row]) -> str:
    keys = expected_metrics(rows)
    columns = [_marked([row.values(key) for row in rows], METRICS[key], key in LOWER_IS_BETTER) for key in keys]
    header = [latex_text(name) for name in ("System", *(METRICS[key].heading for key in keys))]
    lines = zip(map(latex_text, _names(rows)), *columns, strict=True)
    caption = [f"Test scores{_over_seeds(rows)}.", *_meanings(keys, rows), *what_ran(rows, short_paths=True)]
    return _table(caption, header, lines)


def _classes(rows: Sequence[Row]) -> Iterator[str]:
    """Yield the tables of per-class F1. Systems are numbered, since long names would not fit the header."""
    wanted = (EXPECTED_BY_CLASS.get(rows[0].settings["dataset.name"], "event_f1"), *BY_CLASS)
    key = max(wanted, key=lambda key: sum(bool(row.class_values(key)) for row in rows))  # the metric most rows have
    named = zip(_names(rows), rows, strict=True)
    found = [(name, values) for name, row in named if (values := row.class_values(key))]
    classes = sorted({label for _, values in found for label in values})
    cells = {label: _marked([values.get(label, []) for _, values in found], Metric("F1")) for label in classes}
    what = f"{BY_CLASS[key].format(collar=_collars(rows))} for each class, in percent{_over_seeds(rows)}."
    for systems, labels in product(batched(range(len(found)), SYSTEMS_A_TABLE), batched(classes, CLASSES_A_TABLE)):
        legend = "; ".join(f"({number + 1}) {found[number][0]}" for number in systems)
        lines = ([latex_text(label), *(cells[label][number] for number in systems)] for label in labels)
        caption = [what, f"{legend}.", *what_ran(rows, short_paths=True)]
        yield _table(caption, ["Class", *(f"({n + 1})" for n in systems)], lines)


def _gains(rows: Sequence[Row], gains: Sequence[Gain]) -> Iterator[str]:
    names = dict(zip(map(id, rows), _names(rows), strict=True))
    keys = [RESAMPLED_FORMS.get(key, key) for key in expected_metrics(rows)]
    by_heading: dict[str, dict[str, list[str]]] = defaultdict(dict)
    for gain in gains:
        ((setting, baseline),) = gain.sides
        if id(setting.row) in names and not setting.method and gain.metric in keys and gain.difference:
            metric = METRICS[gain.metric]
            value, low, high = (f"${metric.rounded(each, sign='+')}$" for each in gain.difference)
            heading = f"{names[id(setting.row)]} against {names[id(baseline.row)]}"
            by_heading[heading][gain.metric] = [latex_text(metric.heading), value, f"{low} to {high}", gain.verdict]
    shown = [key for key in keys if any(key in lines for lines in by_heading.values())]
    caption = [GAINS, *_meanings(shown, rows), *what_ran(rows, short_paths=True)]
    for batch in batched(by_heading.items(), COMPARISONS_A_TABLE):
        lines: list[list[str]] = []
        for heading, of_metric in batch:
            spanning = rf"\multicolumn{{4}}{{@{{}}p{{0.65\linewidth}}@{{}}}}{{\emph{{{latex_text(heading)}}}}}"
            lines += [[spanning], *of_metric.values()]
        yield _table(caption, ["Metric", "Difference", r"95\% interval", "Verdict"], lines)


def _meanings(keys: Sequence[str], rows: Sequence[Row]) -> list[str]:
    return [f"{METRICS[key].meaning}.".format(collar=_collars(rows)) for key in keys if METRICS[key].meaning]


def _names(rows: Sequence[Row]) -> list[str]:
    return (setting_names if len({row.alpha for row in rows}) > 1 else system_names)(rows)


def _marked(rivals: Sequence[list[float]], metric: Metric, is_lower_better: bool = False) -> list[str]:
    """Format each system's mean and deviation. The best after rounding are bold, unless all are equal."""
    means = [metric.rounded(fmean(values)) if values else "" for values in rivals]
    distinct = set(means) - {""}
    best = (min if is_lower_better else max)(distinct, key=float) if len(distinct) > 1 else None
    return [
        (rf"\textbf{{{mean}}}" if mean == best else mean or "--")
        + ("" if (spread := deviation(values)) is None else rf"\,{{\scriptsize$\pm$\,{metric.rounded(spread)}}}")
        for mean, values in zip(means, rivals, strict=True)
    ]


def _over_seeds(rows: Sequence[Row]) -> str:
    fewest, most = (extreme(len(row.trials) for row in rows) for extreme in (min, max))
    if most == 1:
        return ", from one seed"
    return f", as the mean ± the standard deviation over {f'{fewest} to ' * (fewest < most)}{most} seeds"


def _collars(rows: Sequence[Row]) -> str:
    collars = {seconds for row in rows for seconds in row.values("event_collar_seconds")}
    return " or ".join(f"{1000 * seconds:g}" for seconds in sorted(collars))


def _table(caption: Sequence[str], header: Sequence[str], lines: Iterable[Sequence[str]]) -> str:
    head, *body = (" & ".join(cells) + r" \\" for cells in (header, *lines))
    words = latex_text(" ".join(caption)).replace("/", r"/\allowbreak{}")
    tabular = [rf"\begin{{tabular}}{{@{{}}l{'r' * (len(header) - 1)}@{{}}}}", r"\toprule", head, r"\midrule", *body]
    opening = [r"\begin{table}", rf"\caption{{{words}}}", r"\smallskip\centering\small\setlength{\tabcolsep}{3pt}"]
    return "\n".join([*opening, *tabular, r"\bottomrule", r"\end{tabular}", r"\end{table}", ""])
