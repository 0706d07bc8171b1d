"""The frequencies at which events stand out from their background."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from mtl_sed.core.labels import Clip, Event
from mtl_sed.io.audio import read_spans
from mtl_sed.io.containers import opened

EDGES_HZ = 10 * 2 ** (np.arange(47) / 3)  # third octaves, up to 400 kHz
MOST_EVENTS, MOST_OF_A_CLASS, FEWEST_OF_A_CLASS = 400, 40, 4
LONGEST_EXCERPT = 1.0  # seconds
SHORTEST_BACKGROUND = 0.25  # of the excerpt
LEAST_DB, SHARE_OF_PEAK = 3.0, 1 / 3


def telling_band(files: Sequence[Clip], seconds: Sequence[float]) -> tuple[float, float] | None:
    """In Hz: from the lowest to the highest third octave in which any class stands out. None if none does."""
    places = defaultdict(list)
    for file, length in zip(files, seconds, strict=True):
        for event in file.events or ():
            places[event.label].append((file, length, event))
    each = min(MOST_OF_A_CLASS, max(FEWEST_OF_A_CLASS, MOST_EVENTS // len(places)))
    by_class = [
        [db for place in listed[:: -(-len(listed) // each)] if (db := _contrast(*place)) is not None]
        for listed in places.values()
    ]
    # One or two events of a class differ from their background at random, so such classes are judged together.
    rare = [db for contrasts in by_class if len(contrasts) < FEWEST_OF_A_CLASS - 1 for db in contrasts]
    stands_out = np.zeros(len(EDGES_HZ) - 1, bool)
    for contrasts in (*(found for found in by_class if len(found) >= FEWEST_OF_A_CLASS - 1), *filter(None, [rare])):
        typical = np.median(contrasts, 0)
        stands_out |= typical >= max(LEAST_DB, SHARE_OF_PEAK * typical.max())
    bands = np.flatnonzero(stands_out)
    return (float(EDGES_HZ[bands[0]]), float(EDGES_HZ[bands[-1] + 1])) if len(bands) else None


def _contrast(file: Clip, seconds: float, event: Event) -> np.ndarray | None:
    """Each band's decibels in the middle of the event, less those in the nearest stretch that has no event."""
    length, middle = min(event.offset - event.onset, LONGEST_EXCERPT), (event.onset + event.offset) / 2
    gaps = [gap for gap in _gaps(file.events or (), seconds) if gap[1] - gap[0] >= SHORTEST_BACKGROUND * length]
    if not gaps or event.offset > seconds:
        return None
    start, end = min(gaps, key=lambda gap: (gap[1] - gap[0] < length, abs(sum(gap) / 2 - middle)))
    length = min(length, end - start)
    spans = [(file.start + centre - length / 2, length) for centre in (middle, (start + end) / 2)]
    rate = sample_rate_of(file)
    during, beside = (_band_powers(samples, rate) for samples in read_spans(file.audio, rate, spans))
    floor = 1e-9 * max(during.max(), 1e-30)  # Below it there is only rounding, or a band that a codec has cut.
    return 10 * np.log10((during + floor) / (beside + floor))


def sample_rate_of(file: Clip) -> int:
    with opened(file.audio) as audio:
        return audio.samplerate


def _gaps(events: Sequence[Event], seconds: float) -> list[tuple[float, float]]:
    onsets, offsets = np.array(sorted(event[1:] for event in events)).T
    starts, ends = np.r_[0, np.maximum.accumulate(offsets)], np.r_[onsets, seconds]
    return [(start, min(end, seconds)) for start, end in zip(starts.tolist(), ends.tolist(), strict=True)]


def _band_powers(samples: np.ndarray, rate: int) -> np.ndarray:
    if len(samples) < 2:
        return np.zeros(len(EDGES_HZ) - 1)
    powers = np.abs(np.fft.rfft((samples - samples.mean()) * np.hanning(len(samples)))) ** 2
    edges = np.fft.rfftfreq(len(samples), 1 / rate).searchsorted(EDGES_HZ)
    return np.array([powers[first:stop].sum() for first, stop in pairwise(edges)])
