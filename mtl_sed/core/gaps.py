"""The gaps in a clip's labels: for each class, the stretches in which it may or may not sound."""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterable, Sequence
from operator import itemgetter

from mtl_sed.core.labels import Event, Unknown

Interval = tuple[float, float]


def joined(intervals: Iterable[Interval]) -> list[Interval]:
    """Sort the intervals, and merge those that overlap or touch."""
    found: list[Interval] = []
    for start, end in sorted(intervals):
        if found and start <= found[-1][1]:
            found[-1] = found[-1][0], max(found[-1][1], end)
        elif start < end:
            found.append((start, end))
    return found


def overlapping(intervals: Sequence[Interval], start: float, end: float) -> Sequence[Interval]:
    """Return the intervals that overlap `start` to `end`. They must be sorted and disjoint, as from `joined`."""
    return intervals[bisect_right(intervals, start, key=itemgetter(1)) : bisect_left(intervals, end, key=itemgetter(0))]


def without(intervals: Iterable[Interval], cuts: Sequence[Interval]) -> list[Interval]:
    """Remove the `cuts` from each interval. The cuts must be sorted and disjoint, as from `joined`."""
    left = []
    for start, end in intervals:
        for first, last in overlapping(cuts, start, end):
            left.append((start, first))
            start = last
        left.append((start, end))
    return [(start, end) for start, end in left if start < end]


def seconds_in(intervals: Sequence[Interval], start: float, end: float) -> float:
    """Return how many seconds from `start` to `end` the intervals cover. They must be sorted and disjoint."""
    return sum(min(last, end) - max(first, start) for first, last in overlapping(intervals, start, end))


def unlabelled(unknown: Iterable[Unknown]) -> list[Interval]:
    """Return the intervals in which every class is unknown."""
    return joined((each.onset, each.offset) for each in unknown if each.label is None and not each.excepted)


class Gaps:
    """`gaps[label]` lists the sorted, disjoint intervals in which that class is unknown.

    A marked event is known, even inside an unknown stretch.
    """

    def __init__(self, unknown: Iterable[Unknown], events: Iterable[Event]) -> None:
        self._by_classes: dict[Unknown, list[Interval]] = defaultdict(list)
        for each in unknown:
            self._by_classes[Unknown(label=each.label, excepted=each.excepted)].append((each.onset, each.offset))
        self._marked: dict[str, list[Interval]] = defaultdict(list)
        for label, onset, offset in events:
            self._marked[label].append((onset, offset))
        self._found: dict[str, list[Interval]] = {}

    def __getitem__(self, label: str) -> list[Interval]:
        if label not in self._found:
            hidden = joined(each for kind, group in self._by_classes.items() if kind.hides(label) for each in group)
            self._found[label] = without(hidden, joined(self._marked[label])) if label in self._marked else hidden
        return self._found[label]
