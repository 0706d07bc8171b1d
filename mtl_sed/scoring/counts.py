"""Metrics computed from counts, so that folds can be pooled by addition (Tonami et al., Equations 13 to 19)."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import starmap
from operator import itemgetter
from statistics import fmean
from typing import Any

import numpy as np

from mtl_sed.core.gaps import Gaps, without
from mtl_sed.core.labels import Event, Unknown
from mtl_sed.scoring.frame_scores import Detections
from mtl_sed.scoring.reference import Reference

FRAME_SECONDS = 0.02
SEGMENT_SECONDS = 1.0
EDGE_TOLERANCE = 1e-6  # of a segment: 0.06 / 0.02 must be 3, and not a little less
Run = tuple[str, int, int]  # a class, the first of some consecutive segments, and the segment after the last


@dataclass
class Counts:
    """Hits, false alarms and misses for each class, counted in some unit such as frames, events or clips."""

    hits: Counter[str] = field(default_factory=Counter)
    false_alarms: Counter[str] = field(default_factory=Counter)
    misses: Counter[str] = field(default_factory=Counter)
    errors: int = 0  # substitutions + deletions + insertions; not counted where the units are events

    @classmethod
    def of(cls, detected: np.ndarray, present: np.ndarray, classes: Sequence[str]) -> "Counts":
        """Count the outcomes in two boolean arrays, each (units, classes)."""
        outcomes = (detected & present, detected & ~present, present & ~detected)
        hits, false_alarms, misses = (Counter(dict(zip(classes, o.sum(0).tolist(), strict=True))) for o in outcomes)
        return cls(hits, false_alarms, misses, int(np.maximum(outcomes[1].sum(1), outcomes[2].sum(1)).sum()))

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> "Counts":
        return cls(
            Counter(stored["hits"]), Counter(stored["false_alarms"]), Counter(stored["misses"]), stored["errors"]
        )

    def __add__(self, other: "Counts") -> "Counts":
        return Counts(*(mine + theirs for mine, theirs in zip(vars(self).values(), vars(other).values(), strict=True)))

    @property
    def present(self) -> Counter[str]:
        return self.hits + self.misses

    @property
    def f1(self) -> float:
        return _f1(self.hits.total(), self.false_alarms.total() + self.misses.total())

    @property
    def error_rate(self) -> float:
        return self.errors / self.present.total()

    @property
    def class_f1(self) -> dict[str, float]:
        """The F1 of each class that occurs in the reference."""
        return {c: _f1(self.hits[c], self.false_alarms[c] + self.misses[c]) for c in sorted(self.present)}

    @property
    def macro_f1(self) -> float:
        return fmean(self.class_f1.values())

    @property
    def class_error_rates(self) -> dict[str, float]:
        """Each class's errors, divided by the reference units of all classes (Tonami et al., Table 3)."""
        units = self.present.total()
        return {c: (self.false_alarms[c] + self.misses[c]) / units for c in sorted(self.present)}


def _f1(hits: int, wrong: int) -> float:
    return 2 * hits / (2 * hits + wrong) if hits else 0.0


def count_segments(
    detections: Detections, reference: Reference, seconds: float, tolerance: float = EDGE_TOLERANCE
) -> Counts:
    """Count by segments. A class is active in each segment that it touches, as in sed_eval (where tolerance is 0)."""
    counts = Counts()
    for clip, truth in reference.events.items():
        found, present = (_in_segments(events, seconds, tolerance) for events in (detections.get(clip, ()), truth))
        if gaps := reference.gaps.get(clip):
            found = _where_known(found, present, gaps, seconds)
        _add_clip(counts, found, present)
    return counts


def _in_segments(events: Iterable[tuple[str, float, float]], seconds: float, tolerance: float) -> list[Run]:
    runs = (
        (label, math.floor(onset / seconds + tolerance), math.ceil(offset / seconds - tolerance))
        for label, onset, offset in events
    )
    return [run for run in runs if run[1] < run[2]]


def _where_known(found: list[Run], present: list[Run], gaps: Gaps, seconds: float) -> list[Run]:
    """Remove from `found` the segments that touch a gap in the labels, unless the class is labelled in them."""
    hidden = ((label, *gap) for label in {label for label, _, _ in found} for gap in gaps[label])
    unknown = [Unknown(first, stop, label) for label, first, stop in _in_segments(hidden, seconds, EDGE_TOLERANCE)]
    in_segments = Gaps(unknown, starmap(Event, present))
    parts = ((label, without([(first, stop)], in_segments[label])) for label, first, stop in found)
    return [(label, int(first), int(stop)) for label, left in parts for first, stop in left]


def _add_clip(counts: Counts, found: Iterable[Run], truth: Iterable[Run]) -> None:
    """Add one clip to `counts`, stepping from edge to edge, since all segments between two edges count the same."""
    edges: list[tuple[int, str, int, int]] = []  # the segment, the class, the change in its detections and its events
    for events, detected, present in ((found, 1, 0), (truth, 0, 1)):
        for label, first, stop in events:
            edges += (first, label, detected, present), (stop, label, -detected, -present)
    edges.sort(key=itemgetter(0))
    states: dict[str, tuple[int, int, int]] = {}  # a class's last edge, and its detections and events since then
    previous = false_alarms = misses = 0  # the last edge of any class, and the classes that are wrong since then
    for segment, label, more_detected, more_present in edges:
        counts.errors += (segment - previous) * max(false_alarms, misses)
        since, detected, present = states.get(label, (0, 0, 0))
        if (detected or present) and segment > since:
            outcome = counts.misses if not detected else counts.hits if present else counts.false_alarms
            outcome[label] += segment - since
        false_alarms -= detected > 0 and not present
        misses -= present > 0 and not detected
        detected, present, previous = detected + more_detected, present + more_present, segment
        false_alarms += detected > 0 and not present
        misses += present > 0 and not detected
        states[label] = segment, detected, present


def average_precision(scores: np.ndarray, present: np.ndarray) -> float:
    """Return the precision at each positive clip's score, averaged over those clips. Both arrays are (clips,)."""
    ranked, positives = np.sort(scores), np.sort(scores[present])
    found = len(positives) - np.searchsorted(positives, positives)
    return float(np.mean(found / (len(ranked) - np.searchsorted(ranked, positives))))
