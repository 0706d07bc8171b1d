"""Which sketches are of the same recording: a copy at any gain, rate or format, or an excerpt.

Three peaks that lie close together make a landmark. A few of each file's landmarks are put in an index, and all of its
landmarks are looked up there. Two files that share several at one lag are then compared peak by peak. A look-up has a
bounded number of answers, so the cost grows with the hours of audio, and not with the pairs of files.
"""

from collections.abc import Iterator, Sequence
from itertools import combinations

import numpy as np

from mtl_sed.datasets.copies.sketches import BINS, PITCHES, STEPS_A_BIN, Sketch

TRIPLES = np.array([(0, *pair) for pair in combinations(range(1, 6), 2)])  # a peak, and any two of the next five
LONGEST_GAP = 64  # frames
OFFERED_PEAKS = 96  # about how many peaks of each file have their landmarks indexed
MOST_ANSWERS = 8
FEWEST_VOTES = 2
LEAST_SHARE, FEWEST_PEAKS = 0.16, 6  # A copy shares this fraction of the shorter file's peaks, plus FEWEST_PEAKS.
WRONG_LAGS = np.array([-23, -11, -5, 5, 11, 23])  # offsets in frames from the matching lag, to measure chance


def copies(sketches: Sequence[Sketch]) -> Iterator[tuple[int, int]]:
    """Yield the indices (part, whole) of copies: not every pair, but enough to connect all copies of a recording."""
    for part, whole, lag in _candidates(sketches) if sketches else ():
        # Each third has to match, or mixtures that have one sound in common would pass for copies.
        thirds = np.array_split(sketches[part], 3)
        if all(_shared_peaks(third, sketches[whole], lag) >= LEAST_SHARE * len(third) for third in thirds) and (
            likeness(sketches[part], sketches[whole], lag) >= LEAST_SHARE
        ):
            yield part, whole


def likeness(part: Sketch, whole: Sketch, lag: int) -> float:
    """Return the share of the part's peaks that the whole has too, `lag` frames later, beyond what chance explains.

    Two takes of a steady hum have many peaks in common at any lag, so other lags show what chance does.
    """
    surplus = _shared_peaks(part, whole, lag) - FEWEST_PEAKS
    if surplus > 0:
        surplus -= max(_shared_peaks(part, whole, other) for other in lag + WRONG_LAGS)
    return surplus / len(part)


def _shared_peaks(part: Sketch, whole: Sketch, lag: int) -> int:
    """Count the part's peaks that the whole has at this lag, to within one frame and one step of pitch."""
    nearby = part[:, None] + PITCHES * (lag + np.arange(-1, 2))
    return int((np.searchsorted(whole, nearby + 2) > np.searchsorted(whole, nearby - 1)).any(1).sum())


def _candidates(sketches: Sequence[Sketch]) -> Iterator[tuple[int, int, int]]:
    """Yield (part, whole, lag in frames) for each pair of files of which the first may be part of the second."""
    offers = [_landmarks(sketch, -(-len(sketch) // OFFERED_PEAKS) or 1) for sketch in sketches]
    keys, frames = map(np.concatenate, zip(*offers, strict=True))
    owners = np.repeat(np.arange(len(sketches)), [len(offered) for offered, _ in offers])
    order = keys.argsort(kind="stable")
    keys, frames, owners = keys[order], frames[order], owners[order]
    for index, sketch in enumerate(sketches):
        own_keys, own_frames = _landmarks(sketch, 1)
        firsts = np.searchsorted(keys, own_keys)
        counts = (np.searchsorted(keys, own_keys, "right") - firsts).clip(max=MOST_ANSWERS)
        answers = np.repeat(firsts - counts.cumsum() + counts, counts) + np.arange(counts.sum())
        lags = np.repeat(own_frames, counts) - frames[answers]
        ballots, votes = np.unique((owners[answers] << 32) + lags + 2**31, return_counts=True)
        enough = votes >= FEWEST_VOTES
        best = dict(divmod(ballot, 2**32) for ballot in ballots[enough][votes[enough].argsort(kind="stable")].tolist())
        yield from ((other, index, lag - 2**31) for other, lag in best.items() if other != index)


def _landmarks(sketch: Sketch, step: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the key and the frame of each landmark that starts at every `step`-th peak."""
    frames, pitches = np.divmod(sketch, PITCHES)
    bins = pitches // STEPS_A_BIN
    triples = (np.arange(0, len(sketch), step)[:, None, None] + TRIPLES).reshape(-1, 3)
    triples = triples[triples[:, 2] < len(sketch)]
    gaps = np.diff(frames[triples]).clip(max=LONGEST_GAP - 1)
    keys = np.ravel_multi_index((*bins[triples].T, *gaps.T), (BINS, BINS, BINS, LONGEST_GAP, LONGEST_GAP))
    return keys, frames[triples[:, 0]]
