"""Change-point bounding boxes (Ebbers et al., 2024): an event's edges are fixed first, and then it gets one score.

The change at a frame's edge is the mean score over the half window after it, minus that over the one before. A
candidate event runs from a local maximum of the change to the next minimum, so its frames are those that score above
the mean of the two frames half a window away. One pass finds the candidates and joins them into boxes, by this
project's rule or by the published one. A gap's floor is the lowest score between two candidates.
"""

from abc import abstractmethod
from typing import Annotated, NamedTuple

import numba
import numpy as np
from pydantic import Field, PositiveFloat, PositiveInt

from mtl_sed.core.settings import Settings

# The state of a pass is three stretches: the box that may still grow, the gap after it, and the next candidate.
STRETCH = np.dtype([("frames", np.int64), ("total", np.float64), ("lowest", np.float64), ("peak", np.float64)])
BOX, GAP, CANDIDATE = range(3)
SCORE_OFFSET = 0.001  # the published rule adds it to peaks and floors, which bounds their ratio
_kernel = numba.njit(cache=True, nogil=True)


Ratio = Annotated[float, Field(ge=1)]


class Rule(NamedTuple):
    is_published: bool
    ratio: float
    difference: float = np.inf


class _Boxes(Settings):
    half_window: PositiveInt  # frames

    @property
    @abstractmethod
    def rule(self) -> Rule: ...

    def __call__(self, values: np.ndarray, bounds: np.ndarray) -> np.ndarray:
        """Give each frame its box's mean score, or 0 between boxes. `values` is (frames,), with clips end to end."""
        return _painted(values, bounds, self.half_window, self.rule)


class BoxFilter(_Boxes):
    """This project's rule, which judges a candidate against the whole box before it."""

    join_ratio: Ratio  # neighbours join if their peaks are under this many times the gap's floor

    @property
    def rule(self) -> Rule:
        return Rule(False, self.join_ratio)


class CsebbFilter(_Boxes):
    """The published rule, which compares a gap's floor with its two neighbours' peaks. A limit of None is ignored."""

    merge_ratio: Ratio | None
    merge_difference: PositiveFloat | None

    @property
    def rule(self) -> Rule:
        return Rule(True, self.merge_ratio or np.inf, self.merge_difference or np.inf)


class BoxFinder:
    """Finds one class's boxes in a recording whose scores arrive a part at a time."""

    def __init__(self, settings: _Boxes, patience: float = np.inf) -> None:
        """A box waits at most `patience` frames for the next one to join it."""
        self._settings, self._patience = settings, float(patience)
        self._open = np.zeros(3, STRETCH)

    def advance(self, values: np.ndarray, new: slice, is_last: bool) -> np.ndarray:
        """Return the boxes that the `new` frames finish. `values` includes half a window around them, where it can."""
        half, rule = self._settings.half_window, self._settings.rule
        return _settled(values, new.start, new.stop, half, rule, self._open, is_last, self._patience)


@_kernel
def _painted(values: np.ndarray, bounds: np.ndarray, half: int, rule: Rule) -> np.ndarray:
    painted = np.zeros_like(values)
    for clip in range(len(bounds) - 1):
        frames = slice(bounds[clip], bounds[clip + 1])
        for first, stop, total in boxes_in(values[frames], half, rule):
            painted[frames][int(first) : int(stop)] = total / (stop - first)
    return painted


@_kernel
def boxes_in(values: np.ndarray, half: int, rule: Rule) -> np.ndarray:
    """Return a whole recording's boxes, (boxes, 3): the first frame, the stop, and the sum of scores."""
    return _settled(values, 0, len(values), half, rule, np.zeros(3, STRETCH), True, np.inf)


@_kernel
def _settled(
    values: np.ndarray, first: int, stop: int, half: int, rule: Rule, parts: np.ndarray, is_last: bool, patience: float
) -> np.ndarray:
    """Return the finished boxes, (boxes, 3): the first frame (maybe before `values`), the stop, and the score sum."""
    boxes, count = np.empty(((stop - first) // 2 + 3, 3)), 0
    box, gap, candidate = parts[BOX], parts[GAP], parts[CANDIDATE]
    for frame in range(first, stop + is_last):
        bulge = -1.0
        if frame < stop:
            before = values[frame - half] if frame >= half else 0.0
            after = values[frame + half] if frame + half < len(values) else 0.0
            bulge = 2 * values[frame] - (before + after)
        if bulge < 0 and candidate["frames"]:
            if box["frames"] and _joins(box, gap, candidate, rule):
                _extend(box, gap["frames"], gap["total"], gap["lowest"], 0.0)
            elif box["frames"]:
                count = _close(box, frame - candidate["frames"] - gap["frames"], boxes, count)
            _extend(box, candidate["frames"], candidate["total"], np.inf, candidate["peak"])
            if rule.is_published:
                box["peak"] = candidate["peak"]
            gap["frames"] = candidate["frames"] = 0
        if frame < stop:
            value = values[frame]
            # Where the change is level, the published rule starts a candidate, and this project's only continues one.
            is_inside = bulge >= 0 if rule.is_published or candidate["frames"] else bulge > 0
            _extend(candidate if is_inside else gap, 1, value, value, value)
    # A peak can only rise and a floor only fall, so a box that the candidate would not join now is finished.
    waited = gap["frames"] + candidate["frames"]
    if box["frames"] and (is_last or waited >= patience or not _joins(box, gap, candidate, rule)):
        count = _close(box, stop - waited, boxes, count)
    return boxes[:count]


@_kernel
def _joins(box: np.void, gap: np.void, candidate: np.void, rule: Rule) -> bool:
    """Tell whether the candidate joins the box. Under the published rule, a box's peak is its last candidate's."""
    peak, floor = max(box["peak"], candidate["peak"] if candidate["frames"] else 0.0), gap["lowest"]
    if rule.is_published:
        peak, floor = peak + SCORE_OFFSET, floor + SCORE_OFFSET
        return peak - floor < rule.difference and peak / floor < rule.ratio
    return peak < rule.ratio * min(box["lowest"], floor)


@_kernel
def _extend(stretch: np.void, frames: int, total: float, lowest: float, peak: float) -> None:
    if stretch["frames"] == 0:
        stretch["total"], stretch["lowest"], stretch["peak"] = 0.0, np.inf, 0.0
    stretch["frames"] += frames
    stretch["total"] += total
    stretch["lowest"] = min(stretch["lowest"], lowest)
    stretch["peak"] = max(stretch["peak"], peak)


@_kernel
def _close(box: np.void, stop: int, boxes: np.ndarray, count: int) -> int:
    boxes[count, 0], boxes[count, 1], boxes[count, 2] = stop - box["frames"], stop, box["total"]
    box["frames"] = 0
    return count + 1
