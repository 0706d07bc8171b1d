"""What the excerpts say about the classes: their frequencies, their variation, and whether level sets them apart."""

from collections.abc import Collection, Iterable, Mapping
from itertools import combinations

import numpy as np

from mtl_sed.planning.excerpts import EDGES_HZ, LONGEST_EXCERPT, Excerpts

FEWEST = 3  # excerpts of a class. With fewer, any contrast with the background may be chance.
LEAST_DB, SHARE_OF_PEAK = 3.0, 1 / 3
FEWEST_FOR_LEVEL, CLEARLY_APART = 8, 4.0  # excerpts of each class, and deviations between them
LEAST_DEVIATION_DB = 1.0
TELLING_RANGE_DB = 60.0  # under an event's level. Whatever is fainter may be only the rounding of its samples.
CLIFF_DB = 15.0  # from one third octave to the next
CHANCE_DB = 8.0  # the deviation between two values of a noise's spectrum


def telling_band(classes: Collection[Excerpts]) -> tuple[float, float] | None:
    """Return the range in Hz, in whole third octaves, in which any class stands out, or None if none does."""
    contrasts = [excerpts.known_contrast for excerpts in classes]
    groups = [rows for rows in contrasts if len(rows) >= FEWEST]
    if rare := [row for rows in contrasts if len(rows) < FEWEST for row in rows]:
        groups.append(np.array(rare))  # Classes with too few excerpts are judged together.
    stands_out = np.zeros(len(EDGES_HZ) - 1, bool)
    for rows in groups:
        typical = np.median(rows, 0)
        stands_out |= typical >= max(LEAST_DB, SHARE_OF_PEAK * typical.max())
    bands = np.flatnonzero(stands_out)
    return (float(EDGES_HZ[bands[0]]), float(EDGES_HZ[bands[-1] + 1])) if len(bands) else None


def cut_off(classes: Collection[Excerpts], highest: float) -> float:
    """Return the frequency in Hz at which background and events both fall away, as in resampled or compressed audio.

    It may lie a third octave under the `highest` frequency that stands out, since a resampler leaks a faint copy.
    """
    backgrounds = np.concatenate([excerpts.db - excerpts.contrast for excerpts in classes])
    is_cliff = np.nanmedian(np.diff(backgrounds), 0) <= -CLIFF_DB
    is_cliff &= np.max([np.median(np.diff(excerpts.db), 0) for excerpts in classes], 0) < 0
    edges = EDGES_HZ[1:-1]
    return float(edges.min(where=is_cliff & (edges > highest / 1.3), initial=np.inf))


def length_spread(classes: Collection[Excerpts]) -> float:
    """Return the factor by which a typical class's events differ in length."""
    return float(np.exp(_typical_deviation(np.log(excerpts.seconds) for excerpts in classes)))


def pitch_spread(classes: Collection[Excerpts]) -> float:
    """Return how much a typical class's events differ in their most prominent frequency, on the scale of `pitch`."""
    places, centres = pitch(np.sqrt(EDGES_HZ[1:] * EDGES_HZ[:-1])), []
    for seconds, _, contrast in classes:
        # A narrow band of a short excerpt holds few independent values, so its contrast is largely chance.
        values = np.minimum(seconds, LONGEST_EXCERPT)[:, None] * np.diff(EDGES_HZ)
        sure = contrast - 2 * CHANCE_DB / np.sqrt(values)
        sure = sure[sure.max(1) > 0]
        weights = (sure - sure.max(1, keepdims=True) / 2).clip(min=0)
        centres.append(weights @ places / weights.sum(1))
    return _typical_deviation(centres)


def pitch(hertz: np.ndarray | float) -> np.ndarray:
    """Convert hertz to a scale that is in proportion to mels."""
    return np.log1p(hertz / 700)


def apart_by_level_alone(classes: Mapping[str, Excerpts]) -> tuple[str, str] | None:
    """Return two classes that differ clearly in level and far less in any other way, or None if there are none."""
    summaries = {}
    for label, (seconds, db, contrast) in classes.items():
        if len(seconds) >= FEWEST_FOR_LEVEL:
            level = 10 * np.log10((10 ** (db / 10)).sum(1))
            floor = level[:, None] - TELLING_RANGE_DB
            during, beside = np.maximum(db, floor), np.fmax(db - contrast, floor)
            traits = np.c_[level, during - floor, beside - floor, 20 * np.log10(seconds)]
            summaries[label] = np.median(traits, 0), _deviation(traits).clip(min=LEAST_DEVIATION_DB)
    for (first, (centre, spread)), (second, (other_centre, other_spread)) in combinations(summaries.items(), 2):
        by_level, *by_others = np.abs(centre - other_centre) / ((spread + other_spread) / 2)
        if by_level >= max(CLEARLY_APART, 2 * max(by_others)):
            return first, second
    return None


def _typical_deviation(classes: Iterable[np.ndarray]) -> float:
    return float(np.median([float(_deviation(values)) for values in classes if len(values) >= FEWEST] or [0.0]))


def _deviation(values: np.ndarray) -> np.ndarray:
    """Estimate the standard deviation from the quartiles, as for a normal distribution, so outliers do not count."""
    return np.subtract(*np.quantile(values, [0.75, 0.25], axis=0)) / 1.349
