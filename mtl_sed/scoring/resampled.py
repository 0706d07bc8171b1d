"""A system's scores on test sets in which each clip counts some whole number of times, as a bootstrap draws them.

Each result is the one that scoring such a set would give. Clips are judged once, and only the sums are redone.
"""

from collections.abc import Sequence

import numba
import numpy as np

from mtl_sed.scoring.counts import Counts
from mtl_sed.scoring.exact import ExactScorer, for_each_class
from mtl_sed.scoring.frame_scores import FrameScores
from mtl_sed.scoring.psds import INSTABILITY_WEIGHT, MAX_FALSE_POSITIVES, SCENARIOS
from mtl_sed.scoring.reference import Reference


def resampled_counts(by_clip: Sequence[Counts], weights: np.ndarray) -> np.ndarray:
    """Hits, false alarms, misses and errors, (4, draws), which add up over folds. `weights` is (clips, draws)."""
    totals = [(c.hits.total(), c.false_alarms.total(), c.misses.total(), c.errors) for c in by_clip]
    return np.array(totals, float).T @ weights


def f1_of(counts: np.ndarray) -> np.ndarray:
    hits, false_alarms, misses, _ = counts
    return 2 * hits / np.maximum(2 * hits + false_alarms + misses, 1)


def error_rate_of(counts: np.ndarray) -> np.ndarray:
    hits, _, misses, errors = counts
    return errors / np.maximum(hits + misses, 1)


def resampled_psds(scores: FrameScores, reference: Reference, weights: np.ndarray) -> dict[str, np.ndarray]:
    """Exact PSDS in each scenario, (draws,). `weights` is (clips, draws), in the order of the scores' clips."""
    classes, scorer, clip_of_frame = reference.classes, ExactScorer(scores, reference), scores.clip_of_frame()
    events, seconds = np.zeros((2, len(classes), len(scores.clips)))
    for clip, name in enumerate(scores.clips):
        for label, onset, offset in reference.events[name]:
            events[classes.index(label), clip] += 1
            seconds[classes.index(label), clip] += offset - onset
    events, seconds = events @ weights, seconds @ weights
    present = events > 0  # a class that a draw lacks is left out of its means
    false_cost = 3600 / (np.array([reference.durations[clip] for clip in scores.clips]) @ weights)
    cross_costs = 3600 / np.where(present, seconds, np.inf) / np.maximum(present.sum(0) - 1, 1)
    whole_weights = np.ascontiguousarray(weights, np.int32)

    def cheapest_points(label: str) -> list[np.ndarray]:
        values, most_hits = scores.values[scores.classes.index(label)], int(events[classes.index(label)].max())
        by_scenario = []
        for changes, scenario in zip(scorer.changes(label, values), SCENARIOS.values(), strict=True):
            frames = np.flatnonzero(changes.any(1))
            frames = frames[(-values[frames]).argsort(kind="stable")]
            settled = np.diff(values[frames], append=-np.inf) != 0
            costs = np.vstack([false_cost, scenario.cross_trigger_weight * cross_costs])
            by_scenario.append(
                _cheapest(changes[frames], clip_of_frame[frames], settled, whole_weights, costs, most_hits)
            )
        return by_scenario

    points = list(for_each_class(cheapest_points, classes).values())
    return {
        f"{name}_exact": _areas([by_scenario[index] for by_scenario in points], events)
        for index, name in enumerate(SCENARIOS)
    }


@numba.njit(cache=True, nogil=True)
def _cheapest(
    changes: np.ndarray, clips: np.ndarray, settled: np.ndarray, weights: np.ndarray, costs: np.ndarray, most_hits: int
) -> np.ndarray:
    """The lowest effective false-positive rate at which each number of events is found, (hits + 1, draws)."""
    draws = weights.shape[1]
    cheapest, hits, rates = np.full((most_hits + 1, draws), np.inf), np.zeros(draws, np.int32), np.zeros(draws)
    has_improved = False
    for row in range(len(changes)):
        times = weights[clips[row]]
        for column in range(changes.shape[1]):
            change = changes[row, column]
            if change:
                has_improved |= (change > 0) == (column == 0)
                if column == 0:
                    for draw in range(draws):
                        hits[draw] += change * times[draw]
                else:
                    for draw in range(draws):
                        rates[draw] += change * times[draw] * costs[column - 1, draw]
        if settled[row] and has_improved:  # any other point is no better than the one before it
            has_improved = False
            for draw in range(draws):
                if rates[draw] <= MAX_FALSE_POSITIVES and rates[draw] < cheapest[hits[draw], draw]:
                    cheapest[hits[draw], draw] = rates[draw]
    return cheapest


def _areas(cheapest: Sequence[np.ndarray], events: np.ndarray) -> np.ndarray:
    """Under each draw's PSD-ROC. A class's curve rises by one event at each of its lowest rates."""
    rates, rises, square_rises = [], [], []
    for points, count in zip(cheapest, events, strict=True):
        at_least = np.minimum.accumulate(points[:0:-1])[::-1]
        rates.append(at_least.clip(0, MAX_FALSE_POSITIVES))
        rises.append(np.broadcast_to(1 / count.clip(1), at_least.shape))
        square_rises.append((2 * np.arange(len(at_least))[:, None] + 1) / count.clip(1) ** 2)
    steps = np.concatenate(rates).T
    order, classes = steps.argsort(1, kind="stable"), (events > 0).sum(0).clip(1)[:, None]
    mean, mean_square = (
        np.take_along_axis(np.concatenate(each).T, order, 1).cumsum(1) / classes for each in (rises, square_rises)
    )
    heights = (mean - INSTABILITY_WEIGHT * np.sqrt((mean_square - mean**2).clip(0))).clip(0)
    widths = np.diff(np.take_along_axis(steps, order, 1), axis=1, append=MAX_FALSE_POSITIVES)
    return (widths * heights).sum(1) / MAX_FALSE_POSITIVES
