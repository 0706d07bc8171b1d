"""From a network's scores to those that are thresholded."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Annotated, Literal, Self

import numpy as np
from pydantic import AfterValidator, Field, PositiveInt, model_validator

from mtl_sed.core.settings import Probability, Settings
from mtl_sed.scoring.boxes import BoxFilter
from mtl_sed.scoring.frame_scores import FrameScores
from mtl_sed.scoring.median import median_filter
from mtl_sed.scoring.predictions import Predictions
from mtl_sed.scoring.reference import Reference


def _odd(length: int) -> int:
    if length % 2 == 0:
        raise ValueError("a median filter's length must be odd, which keeps edges in place")
    return length


FilterLength = Annotated[PositiveInt, AfterValidator(_odd)]
Method = Literal["median", "boxes"]


class PostProcessing(Settings):
    method: Method = "median"
    median_frames: dict[str, FilterLength]
    boxes: dict[str, BoxFilter] = Field(default_factory=dict)  # empty unless they were tuned
    silence_absent: bool  # no detection of a class in a clip whose clip score is under the threshold
    threshold: Probability  # of the published scores, and of tags
    tuned_thresholds: dict[str, Probability] = Field(default_factory=dict)  # at which a detector reports events

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.method == "boxes" and self.boxes.keys() != self.median_frames.keys():
            raise ValueError("boxes must have an entry for each class")
        return self

    def using(self, method: Method) -> "PostProcessing":
        return self.model_copy(update={"method": method})

    def event_thresholds(self, classes: Sequence[str]) -> np.ndarray:
        """(classes, 1)."""
        return np.array([[self.tuned_thresholds.get(label, self.threshold)] for label in classes])

    def scoring_thresholds(self, classes: Sequence[str], reference: Reference) -> float | np.ndarray:
        """Those of `detect` for a user's files. Published corpora are scored at one threshold, as in the papers."""
        return self.event_thresholds(classes) if reference.whole_files else self.threshold

    def unfiltered(self) -> "PostProcessing":
        """It only silences."""
        return self.model_copy(update={"method": "median", "median_frames": dict.fromkeys(self.median_frames, 1)})

    def __call__(self, predictions: Predictions) -> FrameScores:
        return self.smoothed(replace(predictions.frames, values=self.silenced(predictions)))

    def smoothed(self, frames: FrameScores) -> FrameScores:
        rows = zip(frames.classes, frames.values, strict=True)
        if self.method == "boxes":
            filtered = [self.boxes[label](row, frames.bounds) for label, row in rows]
        else:
            filtered = [median_filter(row, frames.bounds, self.median_frames[label]) for label, row in rows]
        return replace(frames, values=np.stack(filtered))

    def silenced(self, predictions: Predictions) -> np.ndarray:
        """(classes, frames)."""
        frames = predictions.frames
        if not self.silence_absent:
            return frames.values
        return np.minimum(frames.values, predictions.clip_scores["events"].T[:, frames.clip_of_frame()], order="C")
