"""Which sketches are of the same recording: a copy at any gain, rate or format, or an excerpt.

Three peaks that lie close together make a landmark. Each file offers a few of its landmarks to an index, and looks up
all of its own there. Two files that share several at one lag are then compared peak by peak. A look-up has a bounded
number of answers, so the cost grows with the hours of audio, and not with the pairs of files.
"""

from collections.abc import Iterator, Sequence
from itertools import combinations

import numpy as np

from mtl_sed.datasets.copies.sketches import BINS, PITCHES, STEPS_A_BIN, Sketch

TRIPLES = np.array([(0, *pair) for pair in combinations(range(1, 6), 2)])  # a peak, and any two of the next five
LONGEST_GAP = 64  # frames
OFFERED_PEAKS = 96  # of each file, for the index
MOST_ANSWERS = 8
FEWEST_VOTES = 2
LEAST_SHARE, FEWEST_PEAKS = 0.16, 6  # a copy shares this much of the shorter file's peaks, and so many more
WRONG_LAGS = np.array([-23, -11, -5, 5, 11, 23])  # frames beside the right one


def copies(sketches: Sequence[Sketch]) -> Iterator[tuple[int, int]]:
    """Pairs of indices. A file is paired with enough of its copies to join them all."""
    for part, whole, lag in _candidates(sketches) if sketches else ():
        # Each third has to match, or mixtures that have one sound in common would pass for copies.
        thirds = np.array_split(sketches[part], 3)
        if all(_shared_peaks(third, sketches[whole], lag) >= LEAST_SHARE * len(third) for third in thirds) and (
            likeness(sketches[part], sketches[whole], lag) >= LEAST_SHARE
        ):
            yield part, whole


def likeness(part: Sketch, whole: Sketch, lag: int) -> float:
    """The share of the part's peaks that the whole has too, `lag` frames later, beyond those that chance explains.

    Two takes of a steady hum have many peaks in common at any lag, so other lags show what chance does.
    """
    surplus = _shared_peaks(part, whole, lag) - FEWEST_PEAKS
    if surplus > 0:
        surplus -= max(_shared_peaks(part, whole, other) for other in lag + WRONG_LAGS)
    return surplus / len(part)


def _shared_peaks(part: Sketch, whole: Sketch, lag: int) -> int:
    """A peak may have moved by one frame, and by one step of pitch."""
    nearby = part[:, None] + PITCHES * (lag + np.arange(-1, 2))
    return int((np.searchsorted(whole, nearby + 2) > np.searchsorted(whole, nearby - 1)).any(1).sum())


def _candidates(sketches: Sequence[Sketch]) -> Iterator[tuple[int, int, int]]:
    """A file that may be part of another, that other, and the lag between them in frames."""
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
    """The key and the frame of each landmark that starts at every `step`-th peak."""
    frames, pitches = np.divmod(sketch, PITCHES)
    bins = pitches // STEPS_A_BIN
    triples = (np.arange(0, len(sketch), step)[:, None, None] + TRIPLES).reshape(-1, 3)
    triples = triples[triples[:, 2] < len(sketch)]
    gaps = np.diff(frames[triples]).clip(max=LONGEST_GAP - 1)
    keys = np.ravel_multi_index((*bins[triples].T, *gaps.T), (BINS, BINS, BINS, LONGEST_GAP, LONGEST_GAP))
    return keys, frames[triples[:, 0]]
