"""Detections matched one to one with events whose onset and offset are close to theirs, with sed_eval's values."""

from collections.abc import Iterator, Sequence

from mtl_sed.core.gaps import Gaps, seconds_in, without
from mtl_sed.core.labels import Event
from mtl_sed.scoring.counts import Counts
from mtl_sed.scoring.frame_scores import Detections
from mtl_sed.scoring.reference import Reference
from mtl_sed.scoring.truth import EXCUSED_ABOVE

COLLAR_SECONDS = 0.2
OFFSET_COLLAR_SHARE = 0.2  # of the event's length; the offset's collar is the larger of this and the onset's


def count_matches(detections: Detections, reference: Reference, collar: float | None = None) -> Counts:
    """Count hits, misses and false alarms. `collar` is in seconds, and defaults to DCASE's."""
    counts = Counts()
    for clip, truth in reference.events.items():
        missed, false = unmatched(truth, detections.get(clip, ()), reference.gaps.get(clip), collar)
        for counter, events in ((counts.hits, truth), (counts.misses, missed), (counts.false_alarms, false)):
            for event in events:
                counter[event.label] += 1
    counts.hits -= counts.misses
    return counts


def unmatched(
    truth: Sequence[Event], found: Sequence[Event], gaps: Gaps | None, collar: float | None
) -> tuple[list[Event], list[Event]]:
    """Return one clip's missed events and its false detections."""
    truth, found = sorted(truth), sorted(found)
    pairs = dict(_matched([_trimmed(each, gaps) for each in found] if gaps else found, truth, collar or COLLAR_SECONDS))
    hit, false = set(pairs.values()), [each for index, each in enumerate(found) if index not in pairs]
    missed = [event for index, event in enumerate(truth) if index not in hit]
    return missed, [each for each in false if not is_excused(each, gaps)]


def is_excused(detection: Event, gaps: Gaps | None) -> bool:
    """Tell whether a detection lies mostly where its class is unknown, and so does not count as false."""
    label, onset, offset = detection
    return gaps is not None and seconds_in(gaps[label], onset, offset) > EXCUSED_ABOVE * (offset - onset)


def _trimmed(detection: Event, gaps: Gaps) -> Event:
    """Trim a detection's ends to the time in which its class is known, since the event may continue unlabelled."""
    known = without([detection[1:]], gaps[detection.label])
    return detection._replace(onset=known[0][0], offset=known[-1][1]) if known else detection


def _matched(found: Sequence[Event], truth: Sequence[Event], collar: float) -> Iterator[tuple[int, int]]:
    """Yield the (detection, event) index pairs of a largest matching between two sorted lists.

    Events of one class do not overlap, so a detection that is too early for one event is too early for all later
    ones, and the same holds for an event. Taking the earliest pair that fits is then as good as any search.
    """
    detection = event = 0
    while detection < len(found) and event < len(truth):
        order = _compare(found[detection], truth[event], collar)
        if order == 0:
            yield detection, event
        detection += order <= 0
        event += order >= 0


def _compare(detection: Event, event: Event, collar: float) -> int:
    """Return 0 for a match, -1 if the detection is too early or its class sorts first, and otherwise 1."""
    if detection.label != event.label:
        return -1 if detection.label < event.label else 1
    if abs(detection.onset - event.onset) > collar:
        return -1 if detection.onset < event.onset else 1
    if abs(detection.offset - event.offset) > max(collar, OFFSET_COLLAR_SHARE * (event.offset - event.onset)):
        return -1 if detection.offset < event.offset else 1
    return 0
