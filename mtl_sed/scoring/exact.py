"""PSDS over every threshold, in one pass over the frames.

As the threshold falls, detections appear, grow and merge, so a clip's possible detections form a tree with at most
one node for each frame. A node is judged once. How it changes the counts, compared with its children, is recorded at
its own score, and a running sum over the sorted scores then gives every operating point.

A node can span hours, so nothing here walks over the events in one. Running totals give the seconds that they cover,
and only the events at its two ends, which it may cover in part, are looked at one by one.
"""

from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numba
import numpy as np

from mtl_sed.scoring.frame_scores import FrameScores
from mtl_sed.scoring.psds import SCENARIOS, Curve, best_operating_points
from mtl_sed.scoring.reference import Reference
from mtl_sed.scoring.truth import EXCUSED_ABOVE, Truth

_kernel = numba.njit(cache=True, nogil=True)
# The columns of a table of changes. The cross-triggers on class i are in column CROSS_TRIGGERS + i.
HITS, FALSE_POSITIVES, CROSS_TRIGGERS = range(3)


def for_each_class[Result](function: Callable[[str], Result], classes: Iterable[str]) -> dict[str, Result]:
    classes = list(classes)
    with ThreadPoolExecutor(numba.config.NUMBA_NUM_THREADS) as pool:  # type: ignore[attr-defined]
        return dict(zip(classes, pool.map(function, classes), strict=True))


class Changes(NamedTuple):
    """How one class's counts change as the threshold passes each frame's score: a sparse (frames, columns) table."""

    frames: np.ndarray
    columns: np.ndarray
    amounts: np.ndarray


class _Events(NamedTuple):
    """The reference for the kernels, sorted by clip, class and time."""

    bounds: np.ndarray  # (clips + 1,)
    labels: np.ndarray
    onsets: np.ndarray
    offsets: np.ndarray
    seconds_before: np.ndarray
    track_firsts: np.ndarray  # the first event of the same class and clip
    by_onset: np.ndarray  # the events in the order of clip and onset


class _Gaps(NamedTuple):
    """The stretches in which one class's labels are unknown."""

    firsts: np.ndarray  # (clips,): the index of each clip's first gap
    stops: np.ndarray
    onsets: np.ndarray
    offsets: np.ndarray
    seconds_before: np.ndarray


class ExactScorer:
    """Computes exact PSDS curves for any scores that have the same clips and frames as `layout`."""

    def __init__(self, layout: FrameScores, reference: Reference) -> None:
        self.classes = reference.classes
        self._frames = (layout.bounds, layout.onsets, layout.offsets)
        self.truth = Truth(reference, layout.clips)
        truth = self.truth.events
        self._numbers = {label: number for number, label in enumerate(self.classes)}
        self._events = _Events(
            truth.clips.searchsorted(np.arange(len(layout.clips) + 1)),
            truth.labels,
            truth.onsets,
            truth.offsets,
            truth.seconds_before,
            truth.tracks.searchsorted(truth.tracks),
            np.lexsort((truth.onsets, truth.clips)),
        )
        self._counts = truth.by_class()
        self._seconds = sum(reference.durations[clip] for clip in layout.clips)
        self._scenarios = np.array(list(SCENARIOS.values()))
        self._reaches = np.array([truth.reaches(scenario.cttc) for scenario in SCENARIOS.values()])

    def curves(self, label: str, values: np.ndarray) -> dict[str, Curve]:
        """Return one class's curve in each scenario, given its score in every frame."""
        costs, hits, _ = self._judge(label, values, itemise=False)
        changing = np.flatnonzero((costs != 0).any(0) | (hits != 0).any(0))
        order = changing[(-values[changing]).argsort()]
        settled = np.diff(values[order], append=-np.inf) != 0  # equal scores pass a threshold together
        events = self._counts[self._numbers[label]]
        return {
            name: best_operating_points(cost[order].cumsum()[settled], hit[order].cumsum()[settled] / events)
            for name, cost, hit in zip(SCENARIOS, costs, hits, strict=True)
        }

    def changes(self, label: str, values: np.ndarray) -> list[Changes]:
        """Return one class's non-zero changes in each scenario, ordered from the highest score to the lowest."""
        _, hits, errors = self._judge(label, values, itemise=True)
        width, by_scenario = CROSS_TRIGGERS + len(self.classes), []
        for scenario, hit in enumerate(hits):
            _, nodes, parents, columns = errors[errors[:, 0] == scenario].T
            found, joined = np.flatnonzero(hit), parents >= 0
            cells = [found * width + HITS, nodes * width + columns, (parents * width + columns)[joined]]
            unique, places = np.unique(np.concatenate(cells), return_inverse=True)
            amounts = np.bincount(places, np.concatenate([hit[found], np.ones(len(nodes)), -np.ones(joined.sum())]))
            kept = np.flatnonzero(amounts)
            kept = kept[(-values[unique[kept] // width]).argsort(kind="stable")]
            entries = (*np.divmod(unique[kept], width), amounts[kept])
            by_scenario.append(Changes(*(column.astype(np.int32) for column in entries)))
        return by_scenario

    def _judge(self, label: str, values: np.ndarray, itemise: bool) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        number, gaps = self._numbers[label], self.truth.gaps
        tracks = np.arange(len(self._frames[0]) - 1) * len(self.classes) + number
        firsts, stops = gaps.tracks.searchsorted([tracks, tracks + 1])
        own = _Gaps(firsts, stops, gaps.onsets, gaps.offsets, gaps.seconds_before)
        column_costs = np.hstack([0, *self.truth.error_costs(number, self._seconds)])
        fixed = (self._events, own, self._reaches, self._scenarios, column_costs)
        costs, hits, errors = _changes(values, self._frames, number, *fixed, itemise)
        return costs, hits, errors.reshape(-1, 4)


def class_curves(scores: FrameScores, reference: Reference) -> dict[str, dict[str, Curve]]:
    """Return the curves, keyed by scenario and then by class."""
    scorer = ExactScorer(scores, reference)
    rows = dict(zip(scores.classes, scores.values, strict=True))
    curves = for_each_class(lambda label: scorer.curves(label, rows[label]), scorer.classes)
    return {name: {label: curves[label][name] for label in curves} for name in SCENARIOS}


@_kernel
def _changes(
    values: np.ndarray,
    frames: tuple[np.ndarray, np.ndarray, np.ndarray],
    target: int,
    events: _Events,
    gaps: _Gaps,
    reaches: np.ndarray,
    scenarios: np.ndarray,
    column_costs: np.ndarray,
    itemise: bool,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return how the effective false-positive rate and the hits change at each frame's score, each (scenarios, frames).

    With `itemise`, a third array lists the errors behind that rate, each as its scenario, node, parent and column.
    """
    frame_bounds, onsets, offsets = frames
    bounds, labels, event_onsets, event_offsets, seconds_before, track_firsts, by_onset = events
    gap_firsts, gap_stops, gap_onsets, gap_offsets, gaps_before = gaps
    costs = np.zeros((len(scenarios), len(values)))
    hits = np.zeros((len(scenarios), len(values)), np.int32)
    errors = [0] * 0  # an empty list that Numba knows to hold integers
    nearby = np.empty(len(labels), np.int64)  # the events of other classes that may reach the node's end
    for clip in range(len(frame_bounds) - 1):
        tree = _detection_tree(values, onsets, offsets, frame_bounds[clip], frame_bounds[clip + 1])
        nodes, parents, starts, ends = tree
        own_first = own_stop = bounds[clip]  # the index range of the target class's events
        while own_stop < bounds[clip + 1] and labels[own_stop] <= target:
            own_first += labels[own_stop] < target
            own_stop += 1
        overlapped = np.empty((len(nodes), 2), np.int64)  # each accepted node's range of overlapped events
        for scenario in range(len(scenarios)):
            dtc, gtc, cttc, cross_trigger_weight = scenarios[scenario]
            stop, upcoming, nearby_count = own_first, bounds[clip], 0
            gap_first = gap_stop = gap_firsts[clip]
            for index in range(len(nodes)):  # in the order of their ends
                node, parent, start, end = nodes[index], parents[index], starts[index], ends[index]
                while stop < own_stop and event_onsets[stop] < end:
                    stop += 1
                first, seconds = _overlap(event_onsets, event_offsets, seconds_before, own_first, stop, start, end)
                while gap_stop < gap_stops[clip] and gap_onsets[gap_stop] < end:
                    gap_stop += 1
                unknown = 0.0
                if gap_first < gap_stop:
                    _, unknown = _overlap(gap_onsets, gap_offsets, gaps_before, gap_first, gap_stop, start, end)
                is_accepted = _is_at_least(seconds, dtc * (end - start - unknown))
                overlapped[index, 0], overlapped[index, 1] = first, stop if is_accepted else first
                if is_accepted or unknown > EXCUSED_ABOVE * (end - start):
                    continue
                cost = column_costs[FALSE_POSITIVES]
                if itemise:
                    errors.extend((scenario, node, parent, FALSE_POSITIVES))
                # Add the events that have begun, drop those out of reach, and test the rest for cross-triggers.
                while cross_trigger_weight and upcoming < bounds[clip + 1] and event_onsets[by_onset[upcoming]] < end:
                    nearby[nearby_count] = by_onset[upcoming]
                    nearby_count += labels[by_onset[upcoming]] != target
                    upcoming += 1
                candidates, nearby_count = nearby_count, 0
                for place in range(candidates):
                    last = nearby[place]
                    if reaches[scenario, last] >= end:
                        nearby[nearby_count] = last
                        nearby_count += 1
                        track = track_firsts[last]
                        _, seconds = _overlap(event_onsets, event_offsets, seconds_before, track, last + 1, start, end)
                        if _is_at_least(seconds, cttc * (end - start)):
                            cost += cross_trigger_weight * column_costs[CROSS_TRIGGERS + labels[last]]
                            if itemise:
                                errors.extend((scenario, node, parent, CROSS_TRIGGERS + labels[last]))
                costs[scenario, node] += cost
                if parent >= 0:
                    costs[scenario, parent] -= cost
            if own_first < own_stop:
                _book_hits(
                    values, tree, overlapped, event_onsets, event_offsets, own_first, own_stop, gtc, hits[scenario]
                )
    return costs, hits, np.array(errors)


@numba.njit(inline="always")
def _overlap(
    onsets: np.ndarray, offsets: np.ndarray, seconds_before: np.ndarray, first: int, stop: int, start: float, end: float
) -> tuple[int, float]:
    """Return the first event that overlaps `start` to `end`, and how many seconds of that stretch events cover.

    `first` to `stop` are the events of one track that begin before `end`.
    """
    if first == stop or offsets[stop - 1] <= start:
        return stop, 0.0
    last = high = stop - 1
    if onsets[last] <= start:
        return last, min(end, offsets[last]) - start
    while first < high:
        middle = (first + high) // 2
        first, high = (first, middle) if offsets[middle] > start else (middle + 1, high)
    outside = max(0.0, start - onsets[first])
    return first, seconds_before[last] - seconds_before[first] - outside + (min(end, offsets[last]) - onsets[last])


@_kernel
def _detection_tree(
    values: np.ndarray, onsets: np.ndarray, offsets: np.ndarray, first: int, stop: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """List the detections that any threshold gives: each one's lowest-scoring frame, parent (or -1), start and end."""
    size = stop - first
    nodes, parents, stack = np.empty(size, np.int64), np.empty(size, np.int64), np.empty(size, np.int64)
    starts, ends, stack_starts = np.empty(size), np.empty(size), np.empty(size)
    count = depth = 0
    for frame in range(first, stop + 1):
        value, start = (values[frame], onsets[frame]) if frame < stop else (-np.inf, 0.0)
        while depth and values[stack[depth - 1]] > value:
            depth -= 1
            start = stack_starts[depth]
            nodes[count], starts[count], ends[count] = stack[depth], start, offsets[frame - 1]
            if depth and values[stack[depth - 1]] >= value:
                parents[count] = stack[depth - 1]
            else:
                parents[count] = frame if frame < stop else -1
            count += 1
        if frame < stop and (depth == 0 or values[stack[depth - 1]] < value):
            stack[depth], stack_starts[depth] = frame, start
            depth += 1
    return nodes[:count], parents[:count], starts[:count], ends[:count]


@_kernel
def _book_hits(
    values: np.ndarray,
    tree: tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray],
    overlapped: np.ndarray,
    onsets: np.ndarray,
    offsets: np.ndarray,
    own_first: int,
    own_stop: int,
    gtc: float,
    hits: np.ndarray,
) -> None:
    """Record in `hits` the scores at which one clip's events become covered, or stop being covered."""
    nodes, parents, starts, ends = tree
    # A node finds all events that lie inside it. An event at either end is partly covered, until the parent forms.
    events, frames = np.empty(4 * len(nodes), np.int64), np.empty(4 * len(nodes), np.int64)
    gains, count = np.empty(4 * len(nodes)), 0
    for index in range(len(nodes)):
        first, stop = overlapped[index, 0], overlapped[index, 1]
        inside = stop - first
        for event in range(first, stop, max(inside - 1, 1)):  # the first and the last
            if onsets[event] < starts[index] or offsets[event] > ends[index]:
                inside -= 1
                seconds = min(ends[index], offsets[event]) - max(starts[index], onsets[event])
                for frame, gain in ((nodes[index], seconds), (parents[index], -seconds)):
                    events[count], frames[count], gains[count] = event, frame, gain
                    count += frame >= 0
        hits[nodes[index]] += inside
        if parents[index] >= 0:
            hits[parents[index]] -= inside
    falling = np.empty(count)
    for entry in range(count):
        falling[entry] = -values[frames[entry]]
    covered, was_found = np.zeros(own_stop - own_first), np.zeros(own_stop - own_first, np.int32)
    for place in np.argsort(falling, kind="mergesort"):
        event, own = events[place], events[place] - own_first
        covered[own] += gains[place]
        is_found = _is_at_least(covered[own], max(gtc * (offsets[event] - onsets[event]), 1e-6))
        hits[frames[place]] += is_found - was_found[own]
        was_found[own] = is_found


@_kernel
def _is_at_least(seconds: float, required: float) -> bool:
    """Tell whether `seconds` reaches `required`, comparing whole microseconds as sed_scores_eval does."""
    return np.rint(seconds * 1e6) >= np.rint(required * 1e6)
