"""Sketches, or audio fingerprints: the strongest peaks of a file's spectrogram (Wang, 2003).

A peak stays in its place through a change of gain, rate or format. Another take has its peaks elsewhere, even if it
holds the same sounds, because its background noise and its timing are its own.
"""

from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
from scipy.fft import rfft
from scipy.ndimage import maximum_filter

from mtl_sed.io.streams import file_stream

SKETCH_VERSION = 1  # runs store sketches, so a change to their content needs a migration
RATE, WINDOW, HOP = 8000, 512, 128
BINS = WINDOW // 2
STEPS_A_BIN = 4  # a peak's frequency is measured more finely than the bins
PITCHES = BINS * STEPS_A_BIN
LOWEST_BIN = 2  # codecs and editors filter out what lies below
PASSBAND = 0.9  # the share of the spectrum that a resampler leaves as it is
NEIGHBOURHOOD = (9, 7)  # the frames and bins among which a peak is the highest
FRAMES_A_STRETCH, PEAKS_A_STRETCH = 64, 64  # about a second
FAINTEST_PEAK = 10 ** (-55 / 20)  # relative to the strongest in its stretch; a codec does not keep fainter ones

Sketch = np.ndarray  # (peaks,) of frame * PITCHES + pitch, in rising order


def sketch(path: Path) -> Sketch:
    with file_stream(path) as stream:
        highest_bin = int(PASSBAND * BINS * min(1, stream.rate / RATE))
        blocks = list(_peaks(stream.mono(RATE), highest_bin))
    if not blocks:
        return np.empty(0, np.int64)
    places, levels = map(np.concatenate, zip(*blocks, strict=True))
    stretches = places // (PITCHES * FRAMES_A_STRETCH)
    order = np.lexsort((-levels, stretches))
    strongest = np.searchsorted(stretches, stretches[order])
    is_loud = levels[order] > FAINTEST_PEAK * levels[order][strongest]
    kept = order[is_loud & (np.arange(len(order)) - strongest < PEAKS_A_STRETCH)]
    return np.sort(places[kept])


def _peaks(blocks: Iterable[np.ndarray], highest_bin: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield the positions, encoded as in a Sketch, and the magnitudes of each block's peaks."""
    window, held, first_frame = np.hanning(WINDOW).astype(np.float32), np.empty(0, np.float32), 0
    for block in blocks:
        if len(held := np.concatenate([held, block])) < WINDOW:
            continue
        levels = np.abs(rfft(np.lib.stride_tricks.sliding_window_view(held, WINDOW)[::HOP] * window))
        is_peak = (levels == maximum_filter(levels, NEIGHBOURHOOD)) & (levels > 0)
        is_peak[:, :LOWEST_BIN] = is_peak[:, highest_bin:] = False
        frames, bins = is_peak.nonzero()
        below, peak, above = (np.log(levels[frames, bins + side] + 1e-20) for side in (-1, 0, 1))
        # The vertex of a parabola through the three levels gives a frequency between bins.
        summits = bins + (above - below) / (2 * (2 * peak - below - above) + 1e-9)
        yield (first_frame + frames) * PITCHES + np.rint(STEPS_A_BIN * summits).astype(np.int64), levels[frames, bins]
        held, first_frame = held[len(levels) * HOP :], first_frame + len(levels)
