"""What the page draws for one case. Horizontal positions are in thousandths of the card's width."""

from collections.abc import Iterable
from typing import NamedTuple

from mtl_sed.core.features import FeatureSettings
from mtl_sed.core.labels import Clip, Event
from mtl_sed.inspection.excerpts import slowdown, sound_uri, spectrogram_uri
from mtl_sed.inspection.findings import Case, Findings
from mtl_sed.io.audio import read_mono

WIDTH = 1000
MOST_LANES = 5
SHORTEST_SHARE = 0.3  # of a clip, so that a short event has some context


class Lane(NamedTuple):
    label: str
    curve: str  # an SVG line's points, with scores in percent from the top
    labelled: list[tuple[float, float]]  # each event's left edge and width
    detected: list[tuple[float, float]]


class Card(NamedTuple):
    name: str
    remark: str
    start: float  # in the audio file
    end: float
    span: tuple[float, float]  # of the case, in the audio file
    focus: tuple[float, float]
    lanes: list[Lane]
    picture: str | None
    sound: str | None
    slowdown: float


def card_of(case: Case, findings: Findings, clip: Clip | None, features: FeatureSettings, has_sound: bool) -> Card:
    """Build the card for a case. Without the `clip`, the card has no picture and no sound."""
    start, end = _window(case.span, findings.reference.durations[case.clip], features.clip_seconds)

    def bar(onset: float, offset: float) -> tuple[float, float]:
        left, right = (WIDTH * (min(max(time, start), end) - start) / (end - start) for time in (onset, offset))
        return round(left, 1), round(right - left, 1)

    def shown(events: Iterable[Event]) -> list[Event]:
        return [event for event in events if event.offset > start and event.onset < end]

    sides = shown(findings.reference.events[case.clip]), shown(findings.detections[case.clip])
    times, scores = findings.scores(case.clip, start, end)
    lanes = []
    for label in list(dict.fromkeys([*case.classes, *(event.label for side in sides for event in side)]))[:MOST_LANES]:
        points = zip(times, scores.get(label, ()), strict=False)
        curve = " ".join(f"{bar(time, time)[0]},{100 - 100 * score:.0f}" for time, score in points)
        lanes.append(Lane(label, curve, *([bar(*each[1:]) for each in side if each.label == label] for side in sides)))
    picture = sound = None
    rate, lead = features.sample_rate, clip.start if clip else 0
    if clip:
        samples = read_mono(clip.audio, rate, lead + start, end - start, clip.channel)
        picture, sound = spectrogram_uri(samples, features), sound_uri(samples, rate) if has_sound else None
    name = case.clip if clip is None or clip.end is None else clip.audio.name
    place = lead + start, lead + end, (lead + case.span[0], lead + case.span[1]), bar(*case.span)
    return Card(name, case.remark, *place, lanes, picture, sound, slowdown(rate))


def _window(span: tuple[float, float], seconds: float, clip_seconds: float) -> tuple[float, float]:
    """Return the start and end of a stretch around the span that lies within the audio and is at most a clip long."""
    length = min(max(2 * (span[1] - span[0]), SHORTEST_SHARE * clip_seconds), clip_seconds, seconds)
    start = min(max(min((sum(span) - length) / 2, span[0]), 0), seconds - length)
    return start, start + length
