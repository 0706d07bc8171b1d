"""Scores for clip-level tags."""

import numpy as np


def macro_f1(detected: np.ndarray, present: np.ndarray) -> float:
    """Boolean (clips, classes). The mean is over the classes that occur."""
    occurs = present.any(0)
    f1 = 2 * (detected & present).sum(0)[occurs] / (detected.sum(0) + present.sum(0))[occurs]
    return float(f1.mean()) if occurs.any() else 0.0
