"""The spectra of a sample of each class's events, and of the background beside them."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from mtl_sed.core.gaps import Interval, unlabelled
from mtl_sed.core.labels import Clip, Event
from mtl_sed.io.audio import read_spans
from mtl_sed.io.containers import opened

EDGES_HZ = 1000 * 2 ** (np.arange(-20, 27) / 3)  # third octaves, from 10 Hz to 400 kHz
MOST_EVENTS, MOST_OF_A_CLASS, FEWEST_OF_A_CLASS = 400, 40, 4
LONGEST_EXCERPT = 1.0  # seconds
SHORTEST_BACKGROUND = 0.25  # of the excerpt


class Excerpts(NamedTuple):
    """The excerpts of one class, with a row for each event."""

    seconds: np.ndarray  # the whole event's length
    db: np.ndarray  # (events, third octaves), in the middle of the event
    contrast: np.ndarray  # `db` minus that of the nearest stretch without events, or NaN if there is none

    @property
    def known_contrast(self) -> np.ndarray:
        return self.contrast[~np.isnan(self.contrast[:, 0])]


def read_excerpts(files: Sequence[Clip], seconds: Sequence[float]) -> dict[str, Excerpts]:
    places = defaultdict(list)
    for file, length in zip(files, seconds, strict=True):
        for event in file.events or ():
            if event.offset <= length:
                places[event.label].append((file, length, event))
    each = min(MOST_OF_A_CLASS, max(FEWEST_OF_A_CLASS, MOST_EVENTS // max(1, len(places))))
    rows = {label: [_excerpt(*place) for place in evenly(listed, each)] for label, listed in places.items()}
    return {label: Excerpts(*map(np.array, zip(*found, strict=True))) for label, found in rows.items()}


def evenly[Item](items: Sequence[Item], most: int) -> Sequence[Item]:
    return items[:: -(-len(items) // most)]


def sample_rate_of(file: Clip) -> int:
    with opened(file.audio) as audio:
        return audio.samplerate


def _excerpt(file: Clip, seconds: float, event: Event) -> tuple[float, np.ndarray, np.ndarray]:
    length, middle = min(event.offset - event.onset, LONGEST_EXCERPT), (event.onset + event.offset) / 2
    centres = [middle]
    taken = [*(each[1:] for each in file.events or ()), *unlabelled(file.unknown)]
    if gaps := [gap for gap in _gaps(taken, seconds) if gap[1] - gap[0] >= SHORTEST_BACKGROUND * length]:
        start, end = min(gaps, key=lambda gap: (gap[1] - gap[0] < length, abs(sum(gap) / 2 - middle)))
        length, centres = min(length, end - start), [middle, (start + end) / 2]
    rate, spans = sample_rate_of(file), [(file.start + centre - length / 2, length) for centre in centres]
    powers = np.array([_band_powers(samples, rate) for samples in read_spans(file.audio, rate, spans, file.channel)])
    # Below this floor there is only rounding, or a band that a codec has cut.
    floor = 1e-9 * max(powers[0].max(), 1e-30)
    during, *beside = 10 * np.log10(powers + floor)
    return event.offset - event.onset, during, during - (beside[0] if beside else np.nan)


def _gaps(taken: Sequence[Interval], seconds: float) -> list[Interval]:
    onsets, offsets = np.array(sorted(taken)).T
    starts, ends = np.r_[0, np.maximum.accumulate(offsets)], np.r_[onsets, seconds]
    return [(start, min(end, seconds)) for start, end in zip(starts.tolist(), ends.tolist(), strict=True)]


def _band_powers(samples: np.ndarray, rate: int) -> np.ndarray:
    """Return the power in each third octave, normalised so that it does not grow with the excerpt's length."""
    if len(samples) < 2:
        return np.zeros(len(EDGES_HZ) - 1)
    powers = np.abs(np.fft.rfft((samples - samples.mean()) * np.hanning(len(samples)), norm="forward")) ** 2
    edges = np.fft.rfftfreq(len(samples), 1 / rate).searchsorted(EDGES_HZ)
    return np.array([powers[first:stop].sum() for first, stop in pairwise(edges)])
