"""The threshold that keeps a model within a number of false alarms."""

from collections.abc import Collection, Iterator
from typing import NamedTuple

import numpy as np

from mtl_sed.core.gaps import seconds_in
from mtl_sed.scoring.collars import is_excused
from mtl_sed.scoring.intersection import count_intersections
from mtl_sed.scoring.postprocessing import PostProcessing
from mtl_sed.scoring.reference import Evaluation, Reference

THRESHOLDS = (0.9999, 0.999, 0.998, 0.995, *(percent / 100 for percent in range(99, -1, -1)))


class OperatingPoint(NamedTuple):
    threshold: float
    hits: int
    false_alarms: int


def known_seconds(reference: Reference, classes: Collection[str]) -> float:
    """Return the seconds in which a class is known, so that false alarms can be counted: the least of any class."""
    gaps, durations = reference.gaps.items(), reference.durations
    unknown = max(sum(seconds_in(own[label], 0, durations[clip]) for clip, own in gaps) for label in classes)
    return sum(durations.values()) - unknown


def best_within(
    allowed: float, post: PostProcessing, validation: Evaluation, classes: Collection[str]
) -> OperatingPoint | None:
    """Return the single threshold that finds the most events with at most `allowed` false alarms, or None if none does.

    Ties go to the thresholds with the fewest false alarms, and among those to the middle one.
    """
    points = list(_points_within(allowed, post, validation, classes))
    best = max(((point.hits, -point.false_alarms) for point in points), default=(0, 0))
    tied = [point for point in points if (point.hits, -point.false_alarms) == best]
    return tied[len(tied) // 2] if best[0] else None


def _points_within(
    allowed: float, post: PostProcessing, validation: Evaluation, classes: Collection[str]
) -> Iterator[OperatingPoint]:
    """Yield points from the highest threshold down, until one has too many false alarms.

    Still lower thresholds may have fewer, but only because detections merge.
    """
    events_above, reference = post.thresholding(validation.predictions), validation.reference
    absent = set(classes) - set(reference.classes)  # `count_intersections` ignores classes without events.
    for threshold in THRESHOLDS:
        found = events_above(np.full((len(post.median_frames), 1), threshold))
        counts = count_intersections(found, reference)
        false_alarms = sum(counts.false_alarms[label] for label in classes)
        for clip, events in found.items():
            false_alarms += sum(e.label in absent and not is_excused(e, reference.gaps.get(clip)) for e in events)
        if false_alarms > allowed:
            return
        yield OperatingPoint(threshold, int(sum(counts.hits[label] for label in classes)), int(false_alarms))
