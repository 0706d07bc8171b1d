"""The polyphonic sound detection score (Bilen et al., 2020): its scenarios and its curve."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

MAX_FALSE_POSITIVES = 100.0  # per hour
INSTABILITY_WEIGHT = 1.0
THRESHOLDS = tuple(percent / 100 for percent in range(1, 100, 2))


class Scenario(NamedTuple):
    dtc: float  # how much of a detection must lie on events of its class
    gtc: float  # how much of an event such detections must cover
    cttc: float  # how much of a false detection must lie on another class to be a cross-trigger
    cross_trigger_weight: float


SCENARIOS = {"psds1": Scenario(0.7, 0.7, 0.3, 0.0), "psds2": Scenario(0.1, 0.1, 0.3, 0.5)}


def error_costs(total_seconds: float | np.ndarray, class_seconds: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return what one false positive, and one unweighted cross-trigger on each class, add to the effective rate.

    `class_seconds` is the length of each class's events, (classes, ...). A class with none is left out of the mean.
    """
    present = class_seconds > 0
    other_classes = np.maximum(present.sum(0) - 1, 1)
    return np.divide(3600, total_seconds), 3600 / np.where(present, class_seconds, np.inf) / other_classes


class Curve(NamedTuple):
    """A staircase that starts at 0 false positives: each height holds until the next step."""

    false_positives: np.ndarray  # the effective rate per hour
    true_positives: np.ndarray  # a share of the events

    @property
    def area(self) -> float:
        widths = np.diff(self.false_positives, append=MAX_FALSE_POSITIVES)
        return float(widths @ self.true_positives / MAX_FALSE_POSITIVES)

    def at(self, false_positives: np.ndarray) -> np.ndarray:
        return self.true_positives[np.searchsorted(self.false_positives, false_positives, side="right") - 1]


def best_operating_points(false_positives: np.ndarray, true_positives: np.ndarray) -> Curve:
    """Return the curve of the highest true-positive rate that is reached within each false-positive rate."""
    in_range = false_positives <= MAX_FALSE_POSITIVES
    rates, hits = np.append(0, false_positives[in_range].clip(0)), np.append(0, true_positives[in_range])
    order = rates.argsort(kind="stable")
    best = np.maximum.accumulate(hits[order])
    rises = np.diff(best, prepend=-1) > 0
    return Curve(rates[order][rises], best[rises])


def overall_curve(class_curves: Iterable[Curve]) -> Curve:
    """Return the PSD-ROC: the mean of the classes' curves minus their standard deviation."""
    curves = list(class_curves)
    rates = np.concatenate([curve.false_positives for curve in curves])
    order = rates.argsort(kind="stable")
    settled = np.diff(rates[order], append=np.inf) != 0
    # The variance is a difference of two running sums, which floats would spoil. Python's integers keep them exact.
    scale = 2**60
    heights = [(curve.true_positives * float(scale)).astype(np.int64).astype(object) for curve in curves]
    sums, square_sums = (
        np.concatenate([np.diff(height**power, prepend=0) for height in heights])[order].cumsum()[settled]
        for power in (1, 2)
    )
    deviations = np.sqrt((len(curves) * square_sums - sums**2).astype(float))
    effective = (sums.astype(float) - INSTABILITY_WEIGHT * deviations) / scale / len(curves)
    return Curve(rates[order][settled], effective.clip(0))
