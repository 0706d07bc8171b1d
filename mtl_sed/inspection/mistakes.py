"""Sorting the events and detections that event F1 leaves unmatched into kinds of mistake."""

from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

from scipy.cluster.hierarchy import DisjointSet

from mtl_sed.core.labels import Event
from mtl_sed.scoring.collars import unmatched
from mtl_sed.scoring.frame_scores import Detections
from mtl_sed.scoring.reference import Reference

Kind = Literal["missed", "false", "confused", "joined", "split", "misplaced"]
_Node = tuple[Event, int]  # with 0 for a labelled event, and 1 for a detection
LEAST_OVERLAP = 0.5  # of the shorter of two events. With less, a run of touching events would all be one mistake.


class Mistake(NamedTuple):
    kind: Kind
    clip: str
    labelled: tuple[Event, ...]
    detected: tuple[Event, ...]

    @property
    def label(self) -> str:
        return (self.labelled or self.detected)[0].label

    @property
    def span(self) -> tuple[float, float]:
        events = self.labelled + self.detected
        return min(event.onset for event in events), max(event.offset for event in events)


def mistakes_of(detections: Detections, reference: Reference, collar: float | None) -> list[Mistake]:
    """Return the mistakes. Each unmatched event or detection belongs to exactly one of them."""
    mistakes: list[Mistake] = []
    for clip, truth in reference.events.items():
        missed, false = unmatched(truth, detections.get(clip, ()), reference.gaps.get(clip), collar)
        mistakes += (Mistake(_kind(*group), clip, *group) for group in _groups(missed, false))
    return mistakes


def _groups(labelled: Sequence[Event], detected: Sequence[Event]) -> Iterator[tuple[tuple[Event, ...], ...]]:
    """Group overlapping events and detections by class. One that is left alone may pair with another class's."""
    nodes = sorted(((event, side) for side, events in enumerate((labelled, detected)) for event in events), key=_onset)
    groups, pairs = DisjointSet(nodes), list(_overlapping(nodes))
    for first, second in pairs:
        if first[0].label == second[0].label:
            groups.merge(first, second)
    for first, second in sorted(pairs, key=lambda pair: -_shared_seconds(pair[0][0], pair[1][0])):
        if groups.subset_size(first) == groups.subset_size(second) == 1:
            groups.merge(first, second)
    for group in groups.subsets():
        yield tuple(tuple(sorted(event for event, side in group if side == wanted)) for wanted in (0, 1))


def _onset(node: _Node) -> float:
    return node[0].onset


def _overlapping(nodes: Sequence[_Node]) -> Iterator[tuple[_Node, _Node]]:
    """Yield each pair of an event and a detection that overlap enough. `nodes` must be sorted by onset."""
    sounding: list[_Node] = []
    for event, side in nodes:
        sounding = [node for node in sounding if node[0].offset > event.onset]
        for other, other_side in sounding:
            shorter = min(each.offset - each.onset for each in (event, other))
            if side != other_side and _shared_seconds(event, other) >= LEAST_OVERLAP * shorter:
                yield (other, other_side), (event, side)
        sounding.append((event, side))


def _shared_seconds(first: Event, second: Event) -> float:
    return min(first.offset, second.offset) - max(first.onset, second.onset)


def _kind(labelled: Sequence[Event], detected: Sequence[Event]) -> Kind:
    if not (labelled and detected):
        return "missed" if labelled else "false"
    if labelled[0].label != detected[0].label:
        return "confused"
    if len(labelled) == len(detected):
        return "misplaced"
    return "joined" if len(labelled) > len(detected) else "split"
