"""From a network's scores to those that are thresholded."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Annotated

import numpy as np
from pydantic import AfterValidator, Field, PositiveInt

from mtl_sed.scoring.frame_scores import FrameScores
from mtl_sed.scoring.median import median_filter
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
    threshold: Probability  # of the published scores, and of tags
    tuned_thresholds: dict[str, Probability] = Field(default_factory=dict)  # at which a detector reports events

    def event_thresholds(self, classes: Sequence[str]) -> np.ndarray:
        """(classes, 1)."""
        return np.array([[self.tuned_thresholds.get(label, self.threshold)] for label in classes])

    def __call__(self, predictions: Predictions) -> FrameScores:
        return self.smoothed(replace(predictions.frames, values=self.silenced(predictions)))

    def smoothed(self, frames: FrameScores) -> FrameScores:
        rows = zip(frames.classes, frames.values, strict=True)
        medians = [median_filter(row, frames.bounds, self.median_frames[label]) for label, row in rows]
        return replace(frames, values=np.stack(medians))

    def silenced(self, predictions: Predictions) -> np.ndarray:
        """(classes, frames). A ceiling and a median commute, so their order does not matter."""
        frames = predictions.frames
        if not self.silence_absent:
            return frames.values
        return np.minimum(frames.values, predictions.clip_scores["events"].T[:, frames.clip_of_frame()], order="C")
