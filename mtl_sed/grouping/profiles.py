"""Measuring how each class sounds, by the criteria that Khandelwal and Das used to group their classes by hand."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

import numpy as np

from mtl_sed.core.features import FeatureSettings, MelMagnitudes, frames_covering
from mtl_sed.core.labels import Clip, Event
from mtl_sed.data.clip_set import ClipSet
from mtl_sed.grouping.settings import Measure

MOST_EVENTS = 200  # the most events of one class whose audio is measured
FEWEST_FRAMES = 3


def durations(clips: Iterable[Clip]) -> dict[str, float]:
    """Each class's median event length, as log2 of seconds."""
    seconds = defaultdict(list)
    for clip in clips:
        for label, onset, offset in clip.events or ():
            seconds[label].append(offset - onset)
    return {label: float(np.log2(np.median(lengths))) for label, lengths in seconds.items()}


def class_profiles(clips: ClipSet, features: FeatureSettings) -> dict[str, dict[Measure, float]]:
    """Return the median of each measure over a class's events, for each class that has timed events."""
    filters = MelMagnitudes(features).filters.numpy()
    band_hertz = filters @ np.linspace(0, features.sample_rate / 2, filters.shape[1]) / filters.sum(1).clip(1e-9)
    octaves = np.log2(band_hertz.clip(1))
    events = defaultdict(list)
    for index, clip in enumerate(clips.clips):
        for event in clip.events or ():
            events[event.label].append((index, event))

    def measured(index: int, event: Event) -> tuple[float, float, float]:
        frames = frames_covering(clips.seconds[index], features.hop_seconds)
        powers = clips[[index]].mels[0, :, :frames].double().square().numpy()
        return _character(_foreground(powers, event, clips.clips[index].events or (), features.hop_seconds), octaves)

    profiles: dict[str, dict[Measure, float]] = {}
    for label, duration in durations(clips.clips).items():
        chosen = events[label][:: -(-len(events[label]) // MOST_EVENTS)]
        stationarity, variation, position = np.median([measured(*place) for place in chosen], 0).tolist()
        profiles[label] = {
            "duration": duration,
            "stationarity": stationarity,
            "pitch_variation": variation,
            "spectral_position": position,
        }
    return profiles


def _foreground(powers: np.ndarray, event: Event, all_events: Sequence[Event], hop_seconds: float) -> np.ndarray:
    """Return the event's frames minus the clip's background, (bands, frames). Frames without overlap are preferred."""

    def frames_of(one: Event) -> np.ndarray:
        first = min(round(one.onset / hop_seconds), powers.shape[1] - 1)
        return np.isin(np.arange(powers.shape[1]), range(first, max(round(one.offset / hop_seconds), first + 1)))

    own, sounding = frames_of(event), np.sum([frames_of(other) for other in all_events], 0)
    alone, quiet = own & (sounding == 1), sounding == 0
    heard = powers[:, alone if alone.sum() >= FEWEST_FRAMES else own]
    background = np.median(powers[:, quiet], 1, keepdims=True) if quiet.sum() >= FEWEST_FRAMES else 0
    return np.maximum(heard - background, 0) + 1e-20


def _character(powers: np.ndarray, octaves: np.ndarray) -> tuple[float, float, float]:
    """Return a sound's stationarity, pitch variation and spectral position.

    Stationarity is the share of the energy that the mean spectrum explains. The other two are the deviation and the
    mean of the spectral centroid, in octaves, which stands in for pitch because most sounds have none.
    """
    energies = powers.sum(0)
    stationarity = np.square(np.sqrt(powers).mean(1)).sum() / energies.mean()
    centroids = octaves @ powers / energies
    position = np.average(centroids, weights=energies)
    return stationarity, np.sqrt(np.average(np.square(centroids - position), weights=energies)), position
