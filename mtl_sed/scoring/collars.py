"""Detections matched one to one with events whose onset and offset are close to theirs, with sed_eval's values."""

from collections.abc import Iterator, Sequence

from mtl_sed.core.gaps import Gaps, seconds_in, without
from mtl_sed.core.labels import Event
from mtl_sed.scoring.counts import Counts
from mtl_sed.scoring.frame_scores import Detections
from mtl_sed.scoring.reference import Reference
from mtl_sed.scoring.truth import EXCUSED_ABOVE

COLLAR_SECONDS = 0.2
OFFSET_COLLAR_SHARE = 0.2  # of the event's length, if that is more


def count_matches(detections: Detections, reference: Reference, collar: float | None = None) -> Counts:
    """The `collar` is in seconds, and by default DCASE's."""
    collar = collar or COLLAR_SECONDS
    counts = Counts()
    for clip, truth in reference.events.items():
        found, gaps = sorted(detections.get(clip, ())), reference.gaps.get(clip)
        matched = set(_matched([_trimmed(each, gaps) for each in found] if gaps else found, sorted(truth), collar))
        for index, (label, onset, offset) in enumerate(found):
            if index in matched:
                counts.hits[label] += 1
            elif not (gaps and seconds_in(gaps[label], onset, offset) > EXCUSED_ABOVE * (offset - onset)):
                counts.false_alarms[label] += 1
    counts.misses.update(event.label for truth in reference.events.values() for event in truth)
    counts.misses -= counts.hits
    return counts


def _trimmed(detection: Event, gaps: Gaps) -> Event:
    """An event that is marked up to a gap may go on in it, so an edge in a gap moves to the end of the known time."""
    known = without([detection[1:]], gaps[detection.label])
    return detection._replace(onset=known[0][0], offset=known[-1][1]) if known else detection


def _matched(found: Sequence[Event], truth: Sequence[Event], collar: float) -> Iterator[int]:
    """The detections in a largest matching of two sorted lists, by their places.

    Events of one class do not overlap, so a detection that is too early for one event is too early for all later
    ones, and the same holds for an event. Taking the earliest pair that fits is then as good as any search.
    """
    detection = event = 0
    while detection < len(found) and event < len(truth):
        order = _compare(found[detection], truth[event], collar)
        if order == 0:
            yield detection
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
