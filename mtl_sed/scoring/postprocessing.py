"""Post-processing, which turns a network's scores into filtered scores and then into events."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Annotated, Literal, Self

import numpy as np
from pydantic import AfterValidator, Field, PositiveFloat, PositiveInt, model_validator

from mtl_sed.core.labels import Event
from mtl_sed.core.parts import unless_empty
from mtl_sed.core.settings import Probability, Settings
from mtl_sed.scoring.boxes import BoxFilter, CsebbFilter
from mtl_sed.scoring.frame_scores import Detections, FrameScores
from mtl_sed.scoring.median import median_filter
from mtl_sed.scoring.paths import PathSettings
from mtl_sed.scoring.predictions import Predictions
from mtl_sed.scoring.reference import Reference


def _odd(length: int) -> int:
    if length % 2 == 0:
        raise ValueError("a median filter's length must be odd, which keeps edges in place")
    return length


FilterLength = Annotated[PositiveInt, AfterValidator(_odd)]
Method = Literal["median", "boxes", "csebbs"]


class PostProcessing(Settings):
    method: Method = "median"
    median_frames: dict[str, FilterLength]
    boxes: dict[str, BoxFilter | CsebbFilter] = Field(default_factory=dict)  # empty unless they were tuned
    silence_absent: bool  # no detection of a class in a clip whose clip score is under the threshold
    threshold: Probability  # for the metrics that papers report, and for tags
    tuned_thresholds: dict[str, Probability] = Field(default_factory=dict)  # used when a detector reports events
    paths: PathSettings | None = unless_empty(lambda: None)  # if set, finds the events in place of frame thresholds
    collar: PositiveFloat | None = unless_empty(lambda: None)  # seconds, of the event F1 that chose `paths`

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.method != "median" and self.boxes.keys() != self.median_frames.keys():
            raise ValueError("boxes must have an entry for each class")
        kind = CsebbFilter if self.method == "csebbs" else BoxFilter
        if self.method != "median" and not all(isinstance(box, kind) for box in self.boxes.values()):
            raise ValueError(f"for method {self.method}, each entry of boxes must have {', '.join(kind.model_fields)}")
        return self

    def using(self, method: Method) -> "PostProcessing":
        return self.model_copy(update={"method": method})

    def event_thresholds(self, classes: Sequence[str]) -> np.ndarray:
        """Return each class's tuned threshold, or `threshold` if it has none, as (classes, 1)."""
        return np.array([[self.tuned_thresholds.get(label, self.threshold)] for label in classes])

    def events(self, predictions: Predictions, scores: FrameScores | None = None) -> Detections:
        """Return the events that `detect` reports. Pass the filtered `scores`, if at hand, to save filtering again."""
        return self.thresholding(predictions, scores)(self.event_thresholds(predictions.frames.classes))

    def thresholding(
        self, predictions: Predictions, scores: FrameScores | None = None
    ) -> Callable[[np.ndarray], Detections]:
        """Return a function from thresholds, (classes, 1), to events. The work that is common to all is done once."""
        if not self.paths:
            return (scores or self(predictions)).detect
        frames, frame_seconds = predictions.frames, predictions.frame_seconds
        found = self.paths.find(self.silenced(predictions), predictions.boundaries, frames.bounds)
        ends = frames.offsets[frames.bounds[1:] - 1].tolist()

        def above(thresholds: np.ndarray) -> Detections:
            events: dict[str, list[Event]] = {clip: [] for clip in frames.clips}
            for row, onset, offset, confidence, clip in found.tolist():
                if confidence > thresholds[int(row), 0]:
                    times = (round(min(time * frame_seconds, ends[int(clip)]), 6) for time in (onset, offset))
                    events[frames.clips[int(clip)]].append(Event(frames.classes[int(row)], *times))
            return events

        return above

    def scored_events(self, predictions: Predictions, scores: FrameScores, reference: Reference) -> Detections:
        """Return the events to score. A published corpus uses one threshold, as papers do, unless `paths` is set."""
        return (
            self.events(predictions, scores) if self.paths or reference.whole_files else scores.detect(self.threshold)
        )

    def unfiltered(self) -> "PostProcessing":
        """Return a copy that neither smooths scores nor decodes by paths, and so applies only `silence_absent`."""
        lengths = dict.fromkeys(self.median_frames, 1)
        return self.model_copy(update={"method": "median", "median_frames": lengths, "paths": None})

    def __call__(self, predictions: Predictions) -> FrameScores:
        return self.smoothed(replace(predictions.frames, values=self.silenced(predictions)))

    def smoothed(self, frames: FrameScores) -> FrameScores:
        rows = zip(frames.classes, frames.values, strict=True)
        if self.method != "median":
            filtered = [self.boxes[label](row, frames.bounds) for label, row in rows]
        else:
            filtered = [median_filter(row, frames.bounds, self.median_frames[label]) for label, row in rows]
        return replace(frames, values=np.stack(filtered))

    def with_silencing(self, predictions: Predictions) -> Predictions:
        """Return the predictions with `silenced` frame scores, which can then be used without the clip scores."""
        if predictions.frame_scores is None:
            return predictions
        return replace(predictions, frame_scores=replace(predictions.frames, values=self.silenced(predictions)))

    def silenced(self, predictions: Predictions) -> np.ndarray:
        """Return the frame scores, (classes, frames). With `silence_absent`, each is capped at its clip's score."""
        frames = predictions.frames
        if not self.silence_absent:
            return frames.values
        return np.minimum(frames.values, predictions.clip_scores["events"].T[:, frames.clip_of_frame()], order="C")
