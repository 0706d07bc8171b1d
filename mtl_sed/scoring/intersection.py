"""Detections judged by how much of them lies on events (Bilen et al., 2020), with psds_eval's values."""

from collections import Counter
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import pairwise

import numpy as np

from mtl_sed.scoring.counts import Counts
from mtl_sed.scoring.frame_scores import Detections
from mtl_sed.scoring.psds import SCENARIOS, best_operating_points, overall_curve
from mtl_sed.scoring.reference import Reference
from mtl_sed.scoring.spans import Spans, keys
from mtl_sed.scoring.truth import EXCUSED_ABOVE, Truth

F1_CRITERION = 0.5  # both the DTC and the GTC
PAIRS_AT_ONCE = 200_000


def count_intersections(detections: Detections, reference: Reference) -> Counts:
    """Count the events that are found and missed, and the false detections, for the reference's classes."""
    clips, classes = list(reference.events), reference.classes
    truth = Truth(reference, clips)
    hits, false = _judge(Spans.of(detections, clips, classes), truth, F1_CRITERION, F1_CRITERION)
    outcomes = (hits, false.by_class(), truth.events.by_class() - hits)
    hit, false_alarms, misses = (Counter(dict(zip(classes, o.tolist(), strict=True))) for o in outcomes)
    return Counts(hit, false_alarms, misses)


def psds_of(operating_points: Iterable[Spans], truth: Truth) -> dict[str, float]:
    """Return PSDS in each scenario. Only one operating point's detections are in memory at a time."""
    events, durations = truth.events, truth.durations
    costs = map(partial(truth.error_costs, total_seconds=durations.sum()), range(events.class_count))
    false_cost, cross_costs = map(np.array, zip(*costs, strict=True))
    reaches = {scenario.cttc: events.reaches(scenario.cttc) for scenario in SCENARIOS.values()}
    counts = events.by_class()
    points: dict[str, list[tuple[np.ndarray, np.ndarray]]] = {name: [] for name in SCENARIOS}
    for found in operating_points:
        for name, (dtc, gtc, cttc, cross_trigger_weight) in SCENARIOS.items():
            hits, false = _judge(found, truth, dtc, gtc)
            # In psds_eval, a detection that starts after its clip has ended can only be a cross-trigger.
            rates = false_cost * false[false.onsets < durations[false.clips]].by_class()
            crossings = _cross_triggers(false, events, reaches[cttc], cttc) if cross_trigger_weight else ()
            for detected, crossed in crossings:
                rates += cross_trigger_weight * np.bincount(detected, cross_costs[detected, crossed], len(rates))
            points[name].append((rates, hits / counts))
    return {
        name: overall_curve(best_operating_points(*of_class) for of_class in np.transpose(rows)).area
        for name, rows in points.items()
    }


def _judge(found: Spans, truth: Truth, dtc: float, gtc: float) -> tuple[np.ndarray, Spans]:
    """Return how many events of each class are found, and the detections that are false."""
    events, unknown = truth.events, truth.gaps.seconds_in(found)
    accepted = _is_covered(found, events, dtc)
    if (partly := np.flatnonzero(unknown)).size:  # These are judged by their known part.
        accepted[partly] = events.seconds_in(found[partly]) + 5e-7 >= dtc * (found.lengths - unknown)[partly]
    is_false = ~accepted & (unknown <= EXCUSED_ABOVE * found.lengths)
    return events[_is_covered(events, found[accepted], gtc)].by_class(), found[is_false]


def _cross_triggers(
    false: Spans, truth: Spans, reaches: np.ndarray, cttc: float
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield the detected class and the true class of each cross-trigger, in batches."""
    ends = keys(false.clips, false.offsets)
    by_end = ends.argsort(kind="stable")
    firsts, stops = (ends[by_end].searchsorted(keys(truth.clips, t), "right") for t in (truth.onsets, reaches))
    counts = stops - firsts  # how many detections end within each event's reach
    cuts = np.flatnonzero(np.diff(counts.cumsum() // PAIRS_AT_ONCE)) + 1
    for low, high in pairwise([0, *cuts, len(truth)]):
        events = np.repeat(np.arange(low, high), counts[low:high])
        near = false[by_end[firsts[events] + np.arange(len(events)) - events.searchsorted(events)]]
        moved = Spans(truth.class_count, truth.tracks[events], near.onsets, near.offsets)  # onto the event's track
        crossing = (near.tracks != moved.tracks) & _is_covered(moved, truth, cttc)
        yield near.labels[crossing], moved.labels[crossing]


def _is_covered(spans: Spans, cover: Spans, share: float) -> np.ndarray:
    """Tell for each span whether at least `share` of it lies on the spans of `cover` in the same track."""
    firsts, stops = cover.overlapping(spans)
    touched = np.flatnonzero(firsts < stops)
    firsts, stops, onsets, offsets = firsts[touched], stops[touched], spans.onsets[touched], spans.offsets[touched]
    outside = (onsets - cover.onsets[firsts]).clip(0) + (cover.offsets[stops - 1] - offsets).clip(0)
    surplus = cover.seconds_before[stops] - cover.seconds_before[firsts] - outside - share * (offsets - onsets)
    is_covered = np.zeros(len(spans), bool)
    is_covered[touched] = surplus >= 0
    # Right on the criterion, rounding decides. There the share is added up in the same steps as in psds_eval.
    rounding = 1e-14 * (stops - firsts) * (cover.seconds_before[stops] + offsets)
    for index in np.flatnonzero(np.abs(surplus) <= rounding):
        onset, offset, parts = onsets[index], offsets[index], slice(firsts[index], stops[index])
        overlaps = np.minimum(cover.offsets[parts], offset) - np.maximum(cover.onsets[parts], onset)
        is_covered[touched[index]] = _kahan_sum((overlaps / (offset - onset)).tolist()) >= share
    return is_covered


def _kahan_sum(terms: Iterable[float]) -> float:
    """Sum as pandas sums a group. Neither `sum` nor `math.fsum` always gives the same last bit."""
    total = error = 0.0
    for term in terms:
        corrected = term - error
        error = (total + corrected) - total - corrected
        total += corrected
    return total
