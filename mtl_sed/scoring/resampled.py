"""A system's scores on test sets in which each clip counts some whole number of times, as a bootstrap draws them.

Each result is the one that scoring such a set would give. Clips are judged once, and only the sums are redone.
"""

from collections.abc import Sequence

import numba
import numpy as np
from scipy.sparse import csr_array

from mtl_sed.scoring.counts import Counts
from mtl_sed.scoring.exact import FALSE_POSITIVES, HITS, ExactScorer, for_each_class
from mtl_sed.scoring.frame_scores import FrameScores
from mtl_sed.scoring.psds import INSTABILITY_WEIGHT, MAX_FALSE_POSITIVES, SCENARIOS, error_costs
from mtl_sed.scoring.reference import Reference

POINTS_AT_ONCE = 2_000_000  # events times draws: with many events, the draws are scored a few at a time
FEWEST_DRAWS = 32  # at a time, since each batch is a pass over all changes


def resampled_counts(by_clip: Sequence[Counts], weights: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return micro F1, macro F1 and the error rate, each (draws,). `weights` is (clips, draws)."""
    classes = sorted({label for each in by_clip for label in (*each.hits, *each.false_alarms, *each.misses)})
    hits, false_alarms, misses = (
        np.reshape([[getattr(each, kind)[label] for each in by_clip] for label in classes], (-1, len(by_clip)))
        @ weights
        for kind in ("hits", "false_alarms", "misses")
    )
    present, both = hits + misses, 2 * hits + false_alarms + misses
    micro = 2 * hits.sum(0) / both.sum(0).clip(1)
    macro = (2 * hits / both.clip(1)).sum(0) / (present > 0).sum(0).clip(1)
    return micro, macro, np.array([each.errors for each in by_clip]) @ weights / present.sum(0).clip(1)


def resampled_psds(scores: FrameScores, reference: Reference, weights: np.ndarray) -> dict[str, np.ndarray]:
    """Return exact PSDS in each scenario, (draws,). `weights` is (clips, draws), in the order of `scores.clips`."""
    scorer, clip_of_frame = ExactScorer(scores, reference), scores.clip_of_frame().astype(np.int32)
    rows, truth = dict(zip(scores.classes, scores.values, strict=True)), scorer.truth.events

    def drawn(amounts: np.ndarray, times: np.ndarray) -> np.ndarray:
        """Sum the events' `amounts` by class, counting each clip as often as it is drawn: (classes, draws)."""
        return csr_array((amounts, (truth.labels, truth.clips)), (truth.class_count, len(scores.clips))) @ times

    events = drawn(np.ones(len(truth)), weights)

    def entries(label: str) -> list[tuple[np.ndarray, ...]]:
        return [
            (clip_of_frame[frames], columns, amounts, np.diff(rows[label][frames], append=-np.inf) != 0)
            for frames, columns, amounts in scorer.changes(label, rows[label])
        ]

    by_class = for_each_class(entries, scorer.classes)

    def areas(index: int, cross_trigger_weight: float, draws: slice) -> np.ndarray:
        times = np.ascontiguousarray(weights[:, draws], np.int32)

        def costs_in(durations: np.ndarray, lengths: np.ndarray) -> np.ndarray:
            total = (durations @ weights[:, draws]).clip(1e-9)  # A draw may have no clip in which a class is known.
            false_cost, cross_costs = error_costs(total, drawn(lengths, weights[:, draws]))
            return np.vstack([false_cost, cross_trigger_weight * cross_costs])

        usual = costs_in(scorer.truth.durations, truth.lengths)

        def points(label: str) -> np.ndarray:
            number = scorer.classes.index(label)
            costs = costs_in(*known) if (known := scorer.truth.known_seconds(number)) else usual
            return _cheapest(by_class[label][index], times, costs, int(events[number, draws].max()))

        return _areas(list(for_each_class(points, scorer.classes).values()), events[:, draws])

    size = max(FEWEST_DRAWS, int(POINTS_AT_ONCE / events.max(1).sum().clip(1)))
    batches = [slice(first, first + size) for first in range(0, weights.shape[1], size)]
    return {
        f"{name}_exact": np.concatenate([areas(index, scenario.cross_trigger_weight, draws) for draws in batches])
        for index, (name, scenario) in enumerate(SCENARIOS.items())
    }


@numba.njit(cache=True, nogil=True)
def _cheapest(entries: tuple[np.ndarray, ...], weights: np.ndarray, costs: np.ndarray, most_hits: int) -> np.ndarray:
    """Return the lowest effective false-positive rate at which each number of events is found, (hits + 1, draws).

    The `entries` are one class's changes. One is `settled` if it is the last at its score.
    """
    clips, columns, amounts, settled = entries
    draws = weights.shape[1]
    cheapest, hits, rates = np.full((most_hits + 1, draws), np.inf), np.zeros(draws, np.int32), np.zeros(draws)
    has_improved = False
    for entry in range(len(clips)):
        times, column, amount = weights[clips[entry]], columns[entry], amounts[entry]
        has_improved |= (amount > 0) == (column == HITS)
        if column == HITS:
            for draw in range(draws):
                hits[draw] += amount * times[draw]
        else:
            for draw in range(draws):
                rates[draw] += amount * times[draw] * costs[column - FALSE_POSITIVES, draw]
        if settled[entry] and has_improved:  # any other point is no better than the one before it
            has_improved = False
            for draw in range(draws):
                if rates[draw] <= MAX_FALSE_POSITIVES and rates[draw] < cheapest[hits[draw], draw]:
                    cheapest[hits[draw], draw] = rates[draw]
    return cheapest


def _areas(cheapest: Sequence[np.ndarray], events: np.ndarray) -> np.ndarray:
    """Return the area under each draw's PSD-ROC. A class's curve rises by one event at each rate in `cheapest`."""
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
