"""What a detector finds in one recording."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from mtl_sed.core.errors import UserError
from mtl_sed.scoring.predictions import ClipOutput

# The tasks whose frames are decoded. Every other task gives scores for the whole recording.
EVENTS, BOUNDARIES = "events", "boundaries"


def scores_name(task: str) -> str:
    """Return the name of a task's scores in JSON and ONNX output."""
    return {EVENTS: "frame_scores", BOUNDARIES: "boundary_scores", "tags": "tag_scores"}.get(task, f"{task}_scores")


def clip_labels(
    scores: Mapping[str, Mapping[str, float]], threshold: float
) -> tuple[str | None, tuple[str, ...] | None]:
    """Return the scene and the tags, given scores by task and class. Either is None if the model lacks that task."""
    scenes, tags = scores.get("scene", {}), scores.get("tags", {})
    passing = tuple(tag for tag, score in tags.items() if score > threshold)
    return max(scenes, key=scenes.__getitem__, default=None), passing if tags else None


class DetectedEvent(NamedTuple):
    label: str
    onset: float
    offset: float
    confidence: float  # the mean score of its frames


@dataclass(frozen=True, eq=False)
class Detection(Sequence[DetectedEvent]):
    """A recording's events as a sequence, sorted by onset. The model's other outputs are attributes."""

    events: tuple[DetectedEvent, ...]
    seconds: float
    scene: str | None
    tags: tuple[str, ...] | None  # a tagger's classes that pass the threshold
    clip_scores: dict[str, dict[str, float]] = field(repr=False)  # by task and class, for the tasks without frames
    classes: tuple[str, ...] = field(repr=False)  # the classes of the events task
    frame_seconds: float = field(repr=False)
    frame_scores: np.ndarray | None = field(repr=False)  # (frames, classes), after post-processing
    boundary_scores: np.ndarray | None = field(repr=False)  # (frames, 2 + 2 * classes)
    overview: np.ndarray | None = field(repr=False)  # (bands, columns) in decibels

    @property
    def scene_scores(self) -> dict[str, float]:
        return self.clip_scores.get("scene", {})

    @property
    def tag_scores(self) -> dict[str, float]:
        return self.clip_scores.get("tags", {})

    def only(self, classes: Collection[str]) -> "Detection":
        """Return a copy with the events, tags and frame scores of these classes only."""
        kept = [index for index, label in enumerate(self.classes) if label in classes]
        edges = [0, 1, *(2 + 2 * index + edge for index in kept for edge in (0, 1))]
        tag_scores = {tag: score for tag, score in self.tag_scores.items() if tag in classes}
        return replace(
            self,
            events=tuple(event for event in self.events if event.label in classes),
            tags=self.tags and tuple(tag for tag in self.tags if tag in classes),
            clip_scores=self.clip_scores | ({"tags": tag_scores} if self.tag_scores else {}),
            classes=tuple(self.classes[index] for index in kept),
            frame_scores=None if self.frame_scores is None else self.frame_scores[:, kept],
            boundary_scores=None if self.boundary_scores is None else self.boundary_scores[:, edges],
        )

    def as_output(self) -> ClipOutput:
        """Return the scores as if the recording were one clip."""
        by_task = {task: np.array(list(scores.values())) for task, scores in self.clip_scores.items()}
        if self.frame_scores is not None:
            by_task = {EVENTS: self.frame_scores.max(0)} | by_task  # a cap that silences no frame
        return ClipOutput(self.frame_scores, by_task, self.boundary_scores)

    def __len__(self) -> int:
        return len(self.events)

    def __getitem__(self, index: Any) -> Any:
        return self.events[index]


# What a detector yields for a recording: its next raw scores as (frames, columns), or finally its result or error.
Piece = np.ndarray | Detection | UserError
