"""Joining overlapping windows' frame scores."""

import numpy as np


class Stitcher:
    """Cross-fades the scores, and holds only the frames that a later window may still cover."""

    def __init__(self, classes: int) -> None:
        self._start = 0
        self._scores = self._ceilings = np.zeros((0, classes), np.float32)
        self._weights = np.zeros((0, 1), np.float32)

    def add(self, start: int, scores: np.ndarray, weights: np.ndarray, ceiling: np.ndarray | float) -> np.ndarray:
        """Take a window's (frames, classes), and return the finished frames before it.

        Each frame is capped at the highest `ceiling` of its windows, since one window may hold only the end of an
        event.
        """
        finished = self.before(start)
        late = self._start - start  # A stream may have taken some of the window's frames already.
        scores, weights = scores[late:], weights[late:]
        earlier, earlier_weights, earlier_ceilings = self._scores, self._weights, self._ceilings
        shared = slice(len(earlier))
        self._scores, self._weights = scores.copy(), weights[:, None].copy()
        self._ceilings = np.full_like(scores, ceiling)
        self._weights[shared] += earlier_weights
        self._scores[shared] += (earlier - scores[shared]) * earlier_weights / self._weights[shared]
        self._ceilings[shared] = np.maximum(self._ceilings[shared], earlier_ceilings)
        return finished

    def before(self, frame: int) -> np.ndarray:
        """Remove and return the frames before `frame`, which no later window can then change."""
        finished = self.rest()[: max(0, frame - self._start)]
        done = len(finished)
        self._start += done
        self._scores, self._weights, self._ceilings = self._scores[done:], self._weights[done:], self._ceilings[done:]
        return finished

    def rest(self) -> np.ndarray:
        return np.minimum(self._scores, self._ceilings)
