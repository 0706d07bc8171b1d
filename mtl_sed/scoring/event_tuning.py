"""The search for the decoding with the highest event F1 on validation.

It sets a few numbers for all classes together, so that a rare class has nothing of its own to overfit.
"""

from collections.abc import Callable, Iterator
from functools import cache
from statistics import median
from typing import Any

import numpy as np

from mtl_sed.core.labels import RARELY_OVERLAPPING, overlapping_share
from mtl_sed.scoring.collars import COLLAR_SECONDS, OFFSET_COLLAR_SHARE, count_matches
from mtl_sed.scoring.frame_scores import Detections
from mtl_sed.scoring.paths import PathSettings
from mtl_sed.scoring.postprocessing import PostProcessing
from mtl_sed.scoring.predictions import Predictions
from mtl_sed.scoring.reference import Reference

FRAME_WEIGHTS = (0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1.0, 2.0)
LEVELS = (0.05, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8)
BOUNDARY_LEVELS = (0.05, 0.1, 0.15, 0.2, 0.3, 0.4, 0.5)
EVENT_WEIGHT = 4  # the initial weight of all of a typical event's frames together, relative to one boundary
FEWEST_GAINED = 2  # A change is kept only if it raises the score by more than this many events' worth.
ROUNDS = 3


def suitable_collar(reference: Reference, frame_seconds: float) -> float:
    """Return a fifth of the median event's length, but at most DCASE's 200 ms, or two frames if that is longer."""
    collar = min(OFFSET_COLLAR_SHARE * _median_seconds(reference), max(COLLAR_SECONDS, 2 * frame_seconds))
    return float(f"{collar:.2g}")


def with_paths(
    post: PostProcessing, predictions: Predictions, reference: Reference, collar: float | None
) -> PostProcessing:
    """Return `post` set to decode by best path (Viterbi), with initial settings derived from the labels alone."""
    frame_seconds = predictions.frame_seconds
    weight = EVENT_WEIGHT * frame_seconds / _median_seconds(reference)
    is_alone = overlapping_share(reference.events.values()) <= RARELY_OVERLAPPING
    # Label sets with different classes do not show whether those classes overlap, and cannot train the boundary scores
    # that stand for "any class".
    is_alone &= not reference.has_set_without(predictions.frames.classes)
    paths = PathSettings(
        one_class_at_a_time=is_alone,
        own_boundaries=not is_alone,
        frame_weight=min(FRAME_WEIGHTS, key=lambda tried: abs(tried / weight - weight / tried)),
        frame_level=0.5,
        boundary_level=0.2,
    )
    collar = collar or suitable_collar(reference, frame_seconds)
    return _at_threshold(post.model_copy(update={"paths": paths, "collar": collar}), 0.0)


def with_tuned_paths(
    post: PostProcessing, predictions: Predictions, reference: Reference, collar: float | None
) -> PostProcessing:
    """Start from the settings of `with_paths`, and change one at a time as long as that clearly raises event F1."""
    best = with_paths(post, predictions, reference, collar)
    margin = FEWEST_GAINED / sum(map(len, reference.events.values()))
    choices = list(_choices(best, has_boundaries=predictions.boundaries is not None))
    scores: dict[str, float] = {}

    @cache
    def decoded(paths: PathSettings | None) -> Callable[[np.ndarray], Detections]:
        return best.model_copy(update={"paths": paths}).thresholding(predictions)

    def score(tried: PostProcessing) -> float:
        if (key := tried.model_dump_json()) not in scores:
            events = decoded(tried.paths)(tried.event_thresholds(predictions.frames.classes))
            scores[key] = count_matches(events, reference, tried.collar).f1
        return scores[key]

    for rivals in choices * ROUNDS:
        rival = max((_changed(best, change) for change in rivals), key=score)
        best = rival if score(rival) > score(best) + margin else best
    return best


def _choices(start: PostProcessing, has_boundaries: bool) -> Iterator[list[dict[str, Any]]]:
    assert start.paths
    yield [{"frame_level": level} for level in LEVELS]
    if has_boundaries:
        yield [{"boundary_level": level} for level in BOUNDARY_LEVELS]
    yield [{"frame_weight": weight} for weight in FRAME_WEIGHTS]
    kinds = [(False, False), *[(False, True)] * has_boundaries, *[(True, False)] * start.paths.one_class_at_a_time]
    yield [{"one_class_at_a_time": alone, "own_boundaries": own} for alone, own in kinds]
    yield [{"threshold": threshold} for threshold in (0.0, *LEVELS)]


def _changed(post: PostProcessing, change: dict[str, Any]) -> PostProcessing:
    assert post.paths
    if "threshold" in change:
        return _at_threshold(post, change["threshold"])
    return post.model_copy(update={"paths": post.paths.model_copy(update=change)})


def _at_threshold(post: PostProcessing, threshold: float) -> PostProcessing:
    """Return `post` with one threshold on the events' confidence for all classes."""
    return post.model_copy(update={"tuned_thresholds": dict.fromkeys(post.median_frames, threshold)})


def _median_seconds(reference: Reference) -> float:
    return median(event.offset - event.onset for events in reference.events.values() for event in events)
