"""A difference's 95% interval, from resampled recordings and seeds, and the seeds that would narrow it enough.

A difference is a sum of independent terms, each of which is a mean over seeds. A term has each seed's value on the test
set and then on each draw of the recordings, (seeds, 1 + draws). Two systems with the same seeds make one term, and with
different seeds two. Each further data set adds its own terms.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri, stdtrit

TAIL = 0.025
MOST_SEEDS = 100


class Difference(NamedTuple):
    value: float
    low: float
    high: float


def interval(terms: Sequence[np.ndarray], largest: float = np.inf) -> Difference:
    """Return the sum of the terms' means with its 95% interval, whose ends are clipped to ±`largest`.

    Resampling a few seeds understates their spread, so their part is widened to that of Student's interval. That can
    reach past the largest difference that the metric allows.
    """
    means, rng = np.sum([term.mean(0) for term in terms], 0), np.random.default_rng(1)
    drawn, varied = means[1:], [term[:, 0] for term in terms if np.ptp(term[:, 0])]
    if varied:
        widening = _student([each.var(ddof=1) for each in varied], [len(each) for each in varied]) / -ndtri(TAIL)
        for observed in varied:
            seeds = len(observed)
            drawn_seeds = rng.choice(observed - observed.mean(), (seeds, len(drawn))).mean(0)
            drawn = drawn + widening * np.sqrt(seeds / (seeds - 1)) * drawn_seeds
    return Difference(float(means[0]), *np.quantile(drawn, [TAIL, 1 - TAIL]).clip(-largest, largest).tolist())


def seeds_to_settle(terms: Sequence[np.ndarray]) -> int | None:
    """Return how many seeds would make the interval exclude 0, if the difference and the spreads stayed as they are.

    The result is None if MOST_SEEDS would not be enough. Each term needs two seeds or more.
    """
    spreads = np.array([term[:, 0].var(ddof=1) for term in terms])
    # Of the noise from the choice of recordings, one part is the same for all seeds, and the rest averages out.
    averaged = sum(term[:, 1:].var(0, ddof=1).mean() - term[:, 1:].mean(1).var(ddof=1) for term in terms)
    of_one_seed = sum(term[:, 1:].var(1).mean() for term in terms)
    difference = sum(term[:, 0].mean() for term in terms)
    for seeds in range(max(map(len, terms)) + 1, MOST_SEEDS + 1):
        of_recordings = max(of_one_seed - averaged, 0) + averaged / seeds
        of_seeds = _student(spreads, [seeds] * len(terms)) ** 2 * spreads.sum() / seeds if spreads.any() else 0
        if ndtri(TAIL) ** 2 * of_recordings + of_seeds < difference**2:
            return seeds
    return None


def _student(variances: Sequence[float] | np.ndarray, seeds: Sequence[int]) -> float:
    """Return Student's t quantile for a sum of means, with Welch and Satterthwaite's degrees of freedom."""
    shares = np.divide(variances, seeds)
    shares /= shares.sum()
    return -stdtrit(1 / (shares**2 / np.subtract(seeds, 1)).sum(), TAIL)
