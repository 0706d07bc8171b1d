"""The mean of several networks' scores for the same audio, whatever their frame rates."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from mtl_sed.core.regridding import regridded
from mtl_sed.scoring.predictions import ClipOutput, Predictions


class RunningMean:
    """Averages several networks' frame scores for one recording as they arrive, at the highest of their frame rates.

    Only the frames that are still needed are held. The networks (members) may have different numbers of columns, and
    each column is averaged over the members that have it.
    """

    def __init__(self, frame_seconds: Sequence[float]) -> None:
        self._seconds = np.array(frame_seconds)
        self._held: list[list[np.ndarray]] = [[] for _ in frame_seconds]
        self._received, self._dropped = np.zeros((2, len(frame_seconds)), int)
        self._given = 0

    @property
    def seconds_received(self) -> np.ndarray:
        """The seconds of scores that each member has sent so far."""
        return self._received * self._seconds

    def add(self, member: int, scores: np.ndarray) -> None:
        """Store a member's next scores, (frames, columns)."""
        self._held[member].append(scores)
        self._received[member] += len(scores)

    def take(self, is_last: bool) -> Iterator[np.ndarray]:
        """Yield the next means, (frames, columns), if any are ready. Each needs one later frame from every member."""
        finest = self._seconds.min()
        known = int((self.seconds_received - self._seconds).min() / finest)
        stop = self._received[self._seconds.argmin()] if is_last else known
        if stop <= self._given:
            return
        columns = max(pieces[0].shape[1] for pieces in self._held)
        total, counts = np.zeros((stop - self._given, columns), np.float32), np.zeros(columns, np.float32)
        for member, seconds in enumerate(self._seconds.tolist()):
            held, dropped = np.concatenate(self._held[member]), self._dropped[member]
            first_centre = (dropped + 0.5) * seconds - self._given * finest
            total[:, : held.shape[1]] += regridded(held, seconds, len(total), finest, first_centre)
            counts[: held.shape[1]] += 1
            self._dropped[member] = max(dropped, int(stop * finest / seconds) - 1)
            self._held[member] = [held[self._dropped[member] - dropped :]]
        self._given = stop
        yield total / counts


def mean_by_task(members: Sequence[Mapping[str, np.ndarray]]) -> dict[str, np.ndarray]:
    """Average each task's clip scores over the members that have that task."""
    tasks = dict.fromkeys(task for scores in members for task in scores)
    return {task: np.mean([scores[task] for scores in members if task in scores], 0) for task in tasks}


def mean_output(outputs: Sequence[ClipOutput], frame_seconds: Sequence[float]) -> ClipOutput:
    by_task = mean_by_task([output.by_task for output in outputs])
    if outputs[0].frames is None:
        return ClipOutput(None, by_task)
    mean = RunningMean(frame_seconds)
    for member, output in enumerate(outputs):
        mean.add(member, output.columns)
    frames, boundaries = np.split(next(mean.take(is_last=True)), [outputs[0].frames.shape[1]], 1)
    return ClipOutput(frames, by_task, boundaries if boundaries.size else None)


def mean_predictions(members: Sequence[Predictions], durations: dict[str, float]) -> Predictions:
    """Average the members' predictions for the clips in `durations`. Members may list the clips in any order."""
    frame_seconds, by_name = [each.frame_seconds for each in members], [each.outputs() for each in members]
    outputs = [mean_output([each[clip] for each in by_name], frame_seconds) for clip in durations]
    classes = {task: labels for each in members for task, labels in each.classes.items()}
    return Predictions.of(outputs, durations, classes, min(frame_seconds))
