"""Events as the best path through the frames (Viterbi), from each class's scores and the learnt boundaries.

At any frame the path is silent, or inside an event of one class. Each frame of an event adds its score's logit.
Starting or ending an event is rewarded at a high peak of the onset or offset score, and penalised elsewhere. So a
strong onset splits two events that touch, a brief dip does not, and an edge moves to its peak's time between frames.
"""

import math

import numba
import numpy as np
from pydantic import PositiveFloat

from mtl_sed.core.settings import Probability, Settings

MARGIN = 2  # frames that are needed on each side of an edge to locate a peak
SURE = 1e-3  # No score counts as nearer to 0 or 1 than this.
NO_PEAK = 0.02  # the boundary score of an edge without a peak, or of any edge for a model without boundaries
# The best path so far that ends in each state. `past` is its last finished event, as a row of the history, and `onset`
# is when its present event or silence began.
PATH = np.dtype([("score", "f8"), ("past", "i8"), ("onset", "f8"), ("total", "f8"), ("frames", "i8")])
CLASS, ONSET, OFFSET, CONFIDENCE, PAST = range(5)  # the columns of the history; times are in frames
_kernel = numba.njit(cache=True, nogil=True)


class PathSettings(Settings):
    one_class_at_a_time: bool
    own_boundaries: bool  # whether each class follows its own onsets and offsets, or those of any class
    frame_weight: PositiveFloat  # the weight of a frame's score, relative to a boundary's
    frame_level: Probability  # A frame that scores above this level favours an event.
    boundary_level: Probability  # A boundary peak above this level favours an onset or offset.

    def groups(self, classes: int) -> list[tuple[slice, int, int]]:
        """Return each group of classes that shares a path, with the columns of its onset and offset scores."""
        if self.one_class_at_a_time:
            return [(slice(0, classes), 0, 1)]
        own = self.own_boundaries
        return [(slice(c, c + 1), 2 + 2 * c if own else 0, 3 + 2 * c if own else 1) for c in range(classes)]

    @property
    def numbers(self) -> tuple[float, float, float]:
        return self.frame_weight, _logit(self.frame_level), max(self.boundary_level, 2 * NO_PEAK)

    def find(self, values: np.ndarray, boundaries: np.ndarray | None, bounds: np.ndarray) -> np.ndarray:
        """Decode clips laid end to end, from scores (classes, frames) and boundary scores (2 + 2 * classes, frames).

        Returns (events, 5): the class, the onset and offset in frames of its clip, the confidence, and the clip.
        """
        found = []
        for group, onsets, offsets in self.groups(len(values)):
            events = paths_in(values[group], *edge_scores(boundaries, onsets, offsets), bounds, self.numbers)
            events[:, CLASS] += group.start
            found.append(events)
        return np.concatenate(found)


class PathFinder:
    """Does what `PathSettings.find` does, for one recording whose scores arrive a part at a time."""

    def __init__(self, settings: PathSettings, classes: int, patience: float = math.inf) -> None:
        """The paths may disagree about an event for `patience` frames after its end. Then the best one decides."""
        self._numbers, self._patience = settings.numbers, patience
        self._groups = settings.groups(classes)
        self._states = [(_start(group.stop - group.start), np.empty((0, 5))) for group, _, _ in self._groups]

    def advance(
        self, values: np.ndarray, boundaries: np.ndarray | None, new: slice, origin: int, is_last: bool
    ) -> np.ndarray:
        """Return the events that the `new` frames finish. The arrays begin at frame `origin` and include the MARGIN."""
        found = []
        for index, (group, onsets, offsets) in enumerate(self._groups):
            (paths, history), scores = self._states[index], edge_scores(boundaries, onsets, offsets)
            place = new.start, new.stop, origin, is_last
            events, history = _advance(values[group], *scores, *place, self._numbers, paths, history)
            if not is_last and (overdue := history[:, OFFSET] <= origin + new.stop - self._patience).any():
                _follow_best(paths, history, overdue)
                forced, history = _settled(paths, history, False)
                events = np.concatenate([events, forced])
            self._states[index] = paths, history
            events[:, CLASS] += group.start
            found.append(events)
        return np.concatenate(found)


def _follow_best(paths: np.ndarray, history: np.ndarray, overdue: np.ndarray) -> None:
    """Drop the paths that differ from the best one in the `overdue` rows of the history."""
    lasts = paths["past"].copy()
    for state in range(len(paths)):
        while lasts[state] >= 0 and not overdue[lasts[state]]:
            lasts[state] = history[lasts[state], PAST]
    agreed = lasts[paths["score"].argmax()]
    paths["score"][lasts != agreed], paths["past"][lasts != agreed] = -np.inf, agreed


def edge_scores(boundaries: np.ndarray | None, onsets: int, offsets: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the onset and offset scores, always in one type and layout so that the kernels are compiled once."""
    pair = np.empty((2, 0), np.float32) if boundaries is None else boundaries[[onsets, offsets]].astype(np.float32)
    return np.ascontiguousarray(pair[0]), np.ascontiguousarray(pair[1])


@_kernel
def _logit(score: float) -> float:
    score = min(max(score, SURE), 1 - SURE)
    return math.log(score / (1 - score))


@_kernel
def _start(classes: int) -> np.ndarray:
    """Return the initial paths: one for each class, followed by the silent one."""
    paths = np.zeros(classes + 1, PATH)
    for state in range(classes + 1):
        paths[state]["past"] = -1
        paths[state]["score"] = 0.0 if state == classes else -np.inf
    return paths


@_kernel
def _peak_at(scores: np.ndarray, edge: int) -> tuple[float, float]:
    """Return the height of a peak within half a frame of this edge and its distance from the edge, or NO_PEAK and 0."""
    for frame in range(max(edge - 1, 1), min(edge + 1, len(scores) - 1)):
        if scores[frame] > NO_PEAK and scores[frame - 1] < scores[frame] >= scores[frame + 1]:
            # The targets are Gaussians, whose logarithms are parabolas.
            before, top = math.log(max(scores[frame - 1], 1e-9)), math.log(scores[frame])
            after = math.log(max(scores[frame + 1], 1e-9))
            lean = 0.5 * (before - after) / min(before - 2 * top + after, -1e-12)
            if (lean >= 0) == (frame < edge):
                return scores[frame], frame + 0.5 + lean - edge
    return NO_PEAK, 0.0


@_kernel
def _advance(
    values: np.ndarray,
    onsets: np.ndarray,
    offsets: np.ndarray,
    first: int,
    stop: int,
    origin: int,
    is_last: bool,
    numbers: tuple[float, float, float],
    paths: np.ndarray,
    earlier: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Extend the paths. Return the events that they all agree on, and the history of those that are still undecided."""
    weight, frame_level, boundary_level = numbers
    classes, count, silent = len(values), len(earlier), paths[-1]
    history = np.empty((count + stop - first + 1, 5))
    history[:count] = earlier
    no_peak = math.log(NO_PEAK / boundary_level)
    for frame in range(first, stop + is_last):
        starting, onset_lead, ending, offset_lead = no_peak, 0.0, no_peak, 0.0
        if 0 < frame < len(onsets) and max(onsets[frame - 1], onsets[frame]) > NO_PEAK:  # Most edges have no peak.
            onset, onset_lead = _peak_at(onsets, frame)
            starting = math.log(onset / boundary_level)
        if 0 < frame < len(offsets) and max(offsets[frame - 1], offsets[frame]) > NO_PEAK:
            offset, offset_lead = _peak_at(offsets, frame)
            ending = math.log(offset / boundary_level)
        if origin + frame == 0:  # The recording may begin or end in the middle of an event.
            starting, onset_lead = 0.0, 0.0
        if frame == stop:
            ending, offset_lead = 0.0, 0.0
        best = 0
        for state in range(1, classes):
            best = state if paths[state]["score"] > paths[best]["score"] else best
        ended = paths[best]["score"] + ending
        # A clear onset needs no offset beside it to end the event before.
        parted = paths[best]["score"] + max(ending, 0.0) if starting > 0 else ended
        before, past, free, edge = silent["score"], silent["past"], silent["onset"], origin + frame
        if parted > before:
            path = paths[best]
            history[count, CLASS], history[count, ONSET], history[count, PAST] = best, path["onset"], path["past"]
            history[count, OFFSET], history[count, CONFIDENCE] = edge + offset_lead, path["total"] / path["frames"]
            if starting > 0 > ending:
                history[count, OFFSET] = edge + onset_lead
            before, past, free, count = parted, count, history[count, OFFSET], count + 1
            if ended > silent["score"]:
                silent["score"], silent["past"], silent["onset"] = ended, past, free
        if frame == stop:
            break
        start = max(edge + onset_lead, free)
        total, highest = 0.0, SURE
        for state in range(classes):
            total, highest = total + values[state, frame], max(highest, values[state, frame])
        active = _logit(total) - frame_level
        for state in range(classes):
            path, value = paths[state], values[state, frame]
            if before + starting > path["score"]:
                path["score"], path["past"], path["onset"] = before + starting, past, start
                path["total"], path["frames"] = 0.0, 0
            path["score"] += weight * (active + (math.log(max(value, SURE) / highest) if classes > 1 else 0.0))
            path["total"] += value
            path["frames"] += 1
    return _settled(paths, history[:count], is_last)


@_kernel
def _settled(paths: np.ndarray, history: np.ndarray, is_last: bool) -> tuple[np.ndarray, np.ndarray]:
    pasts = np.array([paths[state]["past"] for state in range(len(paths) - 1 if is_last else 0, len(paths))])
    while pasts.max() > pasts.min():  # An event's past is always an earlier row.
        pasts[pasts == pasts.max()] = int(history[pasts.max(), PAST])
    shared, rows = pasts[0], []
    row = shared
    while row >= 0:
        rows.append(row)
        row = int(history[row, PAST])
    # Only the rows that a path leads back to are kept, since a long event adds one with every frame.
    is_open = np.zeros(len(history), np.bool_)
    for state in range(len(paths)):
        row = paths[state]["past"]
        while row > shared:
            is_open[row], row = True, int(history[row, PAST])
    open_rows, new_rows = history[is_open], np.cumsum(is_open) - 1
    for row in range(len(open_rows)):
        open_rows[row, PAST] = new_rows[int(open_rows[row, PAST])] if open_rows[row, PAST] > shared else -1
    for state in range(len(paths)):
        paths[state]["past"] = new_rows[paths[state]["past"]] if paths[state]["past"] > shared else -1
    events = history[np.array(rows[::-1], np.int64)]
    return events[events[:, OFFSET] > events[:, ONSET]], open_rows


@_kernel
def paths_in(
    values: np.ndarray, onsets: np.ndarray, offsets: np.ndarray, bounds: np.ndarray, numbers: tuple[float, float, float]
) -> np.ndarray:
    found, count = np.empty((values.shape[1], 5)), 0
    for clip in range(len(bounds) - 1):
        frames, length = slice(bounds[clip], bounds[clip + 1]), bounds[clip + 1] - bounds[clip]
        scores = np.ascontiguousarray(values[:, frames]), onsets[frames], offsets[frames]
        events, _ = _advance(*scores, 0, length, 0, True, numbers, _start(len(values)), np.empty((0, 5)))
        events[:, PAST] = clip
        found[count : count + len(events)] = events
        count += len(events)
    return found[:count].copy()
