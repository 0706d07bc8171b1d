"""PSDS over every threshold, in one pass over the frames.

As the threshold falls, detections appear, grow and join, so a clip's possible detections form a tree with at most
one node for each frame. A node is judged once. What it changes, compared with its children, is booked at its own
score, and a running sum over the sorted scores then gives every operating point.
"""

from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import numba
import numpy as np

from mtl_sed.scoring.frame_scores import FrameScores
from mtl_sed.scoring.psds import SCENARIOS, Curve, best_operating_points
from mtl_sed.scoring.reference import Reference

Result = TypeVar("Result")
_kernel = numba.njit(cache=True, nogil=True)


def for_each_class(function: Callable[[str], Result], classes: Iterable[str]) -> dict[str, Result]:
    classes = list(classes)
    with ThreadPoolExecutor(numba.config.NUMBA_NUM_THREADS) as pool:  # type: ignore[attr-defined]
        return dict(zip(classes, pool.map(function, classes), strict=True))


class ExactScorer:
    """Scores any values on the frames of `layout`."""

    def __init__(self, layout: FrameScores, reference: Reference) -> None:
        self.classes = reference.classes
        self._frames = (layout.bounds, layout.onsets, layout.offsets)
        by_clip = [sorted(reference.events[clip]) for clip in layout.clips]
        events = [event for in_clip in by_clip for event in in_clip]
        labels = np.array([self.classes.index(event.label) for event in events])
        spans = np.array([(event.onset, event.offset) for event in events], np.float64)
        self._events = (np.cumsum([0, *map(len, by_clip)]), labels, spans)
        self._counts = np.bincount(labels)
        # What one false positive adds to the effective rate, and one cross-trigger on each class.
        self._false_cost = 3600 / sum(reference.durations[clip] for clip in layout.clips)
        self._cross_costs = 3600 / np.bincount(labels, spans[:, 1] - spans[:, 0]) / max(len(self.classes) - 1, 1)
        self._scenarios = np.array(list(SCENARIOS.values()))

    def curves(self, label: str, values: np.ndarray) -> dict[str, Curve]:
        """One class's curve in each scenario, from its score in every frame."""
        target = self.classes.index(label)
        costs, hits = self._judge(label, values, np.zeros((0, 0, 0), np.int32))
        changing = np.flatnonzero((costs != 0).any(0) | (hits != 0).any(0))
        order = changing[(-values[changing]).argsort()]
        settled = np.diff(values[order], append=-np.inf) != 0  # equal scores pass a threshold together
        return {
            name: best_operating_points(
                cost[order].cumsum()[settled], hit[order].cumsum()[settled] / self._counts[target]
            )
            for name, cost, hit in zip(SCENARIOS, costs, hits, strict=True)
        }

    def changes(self, label: str, values: np.ndarray) -> np.ndarray:
        """What each frame's score adds to the hits, the false positives, and the cross-triggers on each class."""
        counts = np.zeros((len(SCENARIOS), len(values), 2 + len(self.classes)), np.int32)
        counts[:, :, 0] = self._judge(label, values, counts)[1]
        return counts

    def _judge(self, label: str, values: np.ndarray, counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        costs = (self._false_cost, self._cross_costs)
        return _changes(
            values, *self._frames, *self._events, self.classes.index(label), self._scenarios, *costs, counts
        )


def class_curves(scores: FrameScores, reference: Reference) -> dict[str, dict[str, Curve]]:
    """Scenario -> class -> curve."""
    scorer = ExactScorer(scores, reference)
    curves = for_each_class(
        lambda label: scorer.curves(label, scores.values[scores.classes.index(label)]), scorer.classes
    )
    return {name: {label: curves[label][name] for label in curves} for name in SCENARIOS}


@_kernel
def _changes(
    values: np.ndarray,
    frame_bounds: np.ndarray,
    onsets: np.ndarray,
    offsets: np.ndarray,
    event_bounds: np.ndarray,
    labels: np.ndarray,
    spans: np.ndarray,
    target: int,
    scenarios: np.ndarray,
    false_cost: float,
    cross_costs: np.ndarray,
    counts: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """How the effective false-positive rate and the events found change at each frame's score, (scenarios, frames).

    Unless `counts` is empty, the false positives and cross-triggers behind that rate are booked there too.
    """
    crossed = np.empty(len(cross_costs) + 1, np.int64)  # columns of `counts`
    crossed[0] = 1
    costs = np.zeros((len(scenarios), len(values)))
    hits = np.zeros((len(scenarios), len(values)), np.int32)
    accepted = np.zeros(len(values), np.bool_)
    for clip in range(len(frame_bounds) - 1):
        first, stop = frame_bounds[clip], frame_bounds[clip + 1]
        events = range(event_bounds[clip], event_bounds[clip + 1])
        nodes, parents, starts, ends = _detection_tree(values, onsets, offsets, first, stop)
        for scenario in range(len(scenarios)):
            dtc, gtc, cttc, cross_trigger_weight = scenarios[scenario]
            for index in range(len(nodes)):
                start, end = starts[index], ends[index]
                on_target, cross_cost, overlap, columns = 0.0, 0.0, 0.0, 1
                for event in events:  # sorted by class
                    overlap += max(0.0, min(end, spans[event, 1]) - max(start, spans[event, 0]))
                    if event + 1 == events.stop or labels[event + 1] != labels[event]:
                        if labels[event] == target:
                            on_target = overlap
                        elif cross_trigger_weight and _reaches(overlap, cttc * (end - start)):
                            cross_cost += cross_costs[labels[event]]
                            crossed[columns] = 2 + labels[event]
                            columns += 1
                        overlap = 0.0
                accepted[nodes[index]] = _reaches(on_target, dtc * (end - start))
                if not accepted[nodes[index]]:
                    cost = false_cost + cross_trigger_weight * cross_cost
                    costs[scenario, nodes[index]] += cost
                    if parents[index] >= 0:
                        costs[scenario, parents[index]] -= cost
                    for column in range(columns if counts.size else 0):
                        counts[scenario, nodes[index], crossed[column]] += 1
                        if parents[index] >= 0:
                            counts[scenario, parents[index], crossed[column]] -= 1
            for event in events:
                if labels[event] == target:
                    onset, offset = spans[event]
                    _book_hits(values, nodes, parents, starts, ends, accepted, onset, offset, gtc, hits[scenario])
    return costs, hits


@_kernel
def _detection_tree(
    values: np.ndarray, onsets: np.ndarray, offsets: np.ndarray, first: int, stop: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Every detection that some threshold gives: its lowest frame, its parent's (or -1), its start and its end."""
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
    nodes: np.ndarray,
    parents: np.ndarray,
    starts: np.ndarray,
    ends: np.ndarray,
    accepted: np.ndarray,
    onset: float,
    offset: float,
    gtc: float,
    hits: np.ndarray,
) -> None:
    """Mark the scores at which one event becomes covered, or stops being covered."""
    base = nodes.min()
    gains = np.zeros(nodes.max() + 1 - base)
    for index in range(len(nodes)):
        overlap = min(ends[index], offset) - max(starts[index], onset)
        if overlap > 0 and accepted[nodes[index]]:
            gains[nodes[index] - base] += overlap
            if parents[index] >= 0:
                gains[parents[index] - base] -= overlap
    frames = np.flatnonzero(gains) + base
    covered, was_found = 0.0, False
    for frame in frames[np.argsort(-values[frames])]:
        covered += gains[frame - base]
        is_found = _reaches(covered, gtc * (offset - onset))
        hits[frame] += int(is_found) - int(was_found)
        was_found = is_found


@_kernel
def _reaches(seconds: float, required: float) -> bool:
    """Compared in whole microseconds, as sed_scores_eval does."""
    return np.rint(seconds * 1e6) >= np.rint(required * 1e6)
