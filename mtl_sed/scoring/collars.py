"""Detections matched one to one with events whose onset and offset are close to theirs, with sed_eval's values."""

from collections.abc import Iterator, Sequence

from mtl_sed.core.labels import Event
from mtl_sed.scoring.counts import Counts
from mtl_sed.scoring.frame_scores import Detections
from mtl_sed.scoring.reference import Reference

COLLAR_SECONDS = 0.2
OFFSET_COLLAR_SHARE = 0.2  # of the event's length, if that is more


def count_matches(detections: Detections, reference: Reference, collar: float | None = None) -> Counts:
    """The `collar` is in seconds, and by default DCASE's."""
    collar = collar or COLLAR_SECONDS
    clips = [(sorted(detections.get(clip, ())), sorted(truth)) for clip, truth in reference.events.items()]
    counts = Counts()
    counts.hits.update(label for found, truth in clips for label in _matched_labels(found, truth, collar))
    counts.false_alarms.update(event.label for found, _ in clips for event in found)
    counts.misses.update(event.label for _, truth in clips for event in truth)
    counts.false_alarms -= counts.hits
    counts.misses -= counts.hits
    return counts


def _matched_labels(found: Sequence[Event], truth: Sequence[Event], collar: float) -> Iterator[str]:
    """The class of each pair in a largest matching of two sorted lists.

    Events of one class do not overlap, so a detection that is too early for one event is too early for all later
    ones, and the same holds for an event. Taking the earliest pair that fits is then as good as any search.
    """
    detection = event = 0
    while detection < len(found) and event < len(truth):
        order = _compare(found[detection], truth[event], collar)
        if order == 0:
            yield truth[event].label
        detection += order <= 0
        event += order >= 0


def _compare(detection: Event, event: Event, collar: float) -> int:
    """0 if they match, -1 if the detection comes too early or has an earlier class, and otherwise 1."""
    if detection.label != event.label:
        return -1 if detection.label < event.label else 1
    if abs(detection.onset - event.onset) > collar:
        return -1 if detection.onset < event.onset else 1
    if abs(detection.offset - event.offset) > max(collar, OFFSET_COLLAR_SHARE * (event.offset - event.onset)):
        return -1 if detection.offset < event.offset else 1
    return 0
