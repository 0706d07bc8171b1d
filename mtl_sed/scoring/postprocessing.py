"""From a network's scores to those that are thresholded."""

from dataclasses import replace
from typing import Annotated

import numpy as np
from pydantic import AfterValidator, PositiveInt
from scipy.ndimage import median_filter

from mtl_sed.scoring.frame_scores import FrameScores
from mtl_sed.scoring.predictions import Predictions
from mtl_sed.settings import Probability, Settings


def _odd(length: int) -> int:
    if length % 2 == 0:
        raise ValueError("a median filter's length must be odd, which keeps edges in place")
    return length


FilterLength = Annotated[PositiveInt, AfterValidator(_odd)]


class PostProcessing(Settings):
    median_frames: dict[str, FilterLength]
    silence_absent: bool  # no detection of a class in a clip whose clip score is under the threshold
    threshold: Probability

    def __call__(self, predictions: Predictions) -> FrameScores:
        return self.smoothed(replace(predictions.frames, values=self.silenced(predictions)))

    def smoothed(self, frames: FrameScores) -> FrameScores:
        smooth = MedianFilter(frames, max(self.median_frames.values()))
        rows = zip(frames.classes, frames.values, strict=True)
        return replace(frames, values=np.stack([smooth(row, self.median_frames[c]) for c, row in rows]))

    def silenced(self, predictions: Predictions) -> np.ndarray:
        """(classes, frames). A ceiling and a median commute, so their order does not matter."""
        frames = predictions.frames
        if not self.silence_absent:
            return frames.values
        return np.minimum(frames.values, predictions.clip_scores["events"].T[:, frames.clip_of_frame()], order="C")


class MedianFilter:
    """Filters all clips in one call, each mirrored at its own ends."""

    def __init__(self, layout: FrameScores, longest: int) -> None:
        margin, lengths = longest // 2, np.diff(layout.bounds)
        padded_lengths = lengths + 2 * margin
        clip = np.repeat(np.arange(len(lengths)), padded_lengths)
        position = np.arange(len(clip)) - (padded_lengths.cumsum() - padded_lengths)[clip] - margin
        phase = position % (2 * lengths[clip])
        self._padded = layout.bounds[clip] + np.minimum(phase, 2 * lengths[clip] - 1 - phase)
        self._inside = (position >= 0) & (position < lengths[clip])

    def __call__(self, values: np.ndarray, length: int) -> np.ndarray:
        """(frames,)."""
        return median_filter(values[self._padded], length)[self._inside]
