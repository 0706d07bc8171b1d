"""What a branch learns, and how a clip's labels become its targets."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Annotated

import numpy as np
from pydantic import Field

from mtl_sed.core.errors import UserError, some
from mtl_sed.core.labels import Clip, Event
from mtl_sed.core.settings import Settings


class TaskSpec(Settings):
    """All that a network needs to know of a task. It is stored with the weights."""

    classes: Annotated[tuple[str, ...], Field(min_length=1)]
    has_frames: bool
    is_exclusive: bool
    is_kept: bool


class Task:
    """A subclass sets `classes`, and gives a target for frames, for clips or for both.

    A target holds numbers from 0 to 1. It is NaN where it is not known, and None if none of it is.
    """

    classes: Sequence[str]
    has_frames = True  # It marks classes in each frame, and not only in the clip.
    is_exclusive = False  # Exactly one class holds at a time, so the branch ends in a softmax.
    is_kept = False  # The detector keeps its branch. Other tasks only help training.

    def frame_target(self, clip: Clip, frames: int, frame_seconds: float) -> np.ndarray | None:
        """(frames, classes)."""
        return None

    def clip_target(self, clip: Clip) -> np.ndarray | None:
        """(classes,)."""
        return None

    @classmethod
    def spec_for(cls, classes: Sequence[str]) -> TaskSpec:
        kind = {name: getattr(cls, name) for name in ("has_frames", "is_exclusive", "is_kept")}
        return TaskSpec(classes=tuple(classes), **kind)

    @property
    def spec(self) -> TaskSpec:
        return TaskSpec.parse({name: getattr(self, name) for name in TaskSpec.model_fields}, type(self).__name__)


def frames_of(event: Event, frame_seconds: float) -> slice:
    """Each edge goes to the nearest frame boundary, and no event is shorter than a frame."""
    first, stop = round(event.onset / frame_seconds), round(event.offset / frame_seconds)
    if first == stop:
        first = int((event.onset + event.offset) / 2 / frame_seconds)
        stop = first + 1
    return slice(first, stop)


class _OfLabels(Task):
    """A task whose classes stand for the corpus's labels."""

    is_kept = True

    def __init__(self, classes: Sequence[str]) -> None:
        self.classes = tuple(classes)
        self.columns = {label: column for column, label in enumerate(classes)}

    def _marked(self, labels: Iterable[str] | None) -> np.ndarray | None:
        if labels is None:
            return None
        target = np.zeros(len(self.classes), np.float32)
        target[[self.columns[label] for label in labels]] = 1
        return target


class Events(_OfLabels):
    """When each class sounds. Clips that have only tags train the clip scores."""

    def frame_target(self, clip: Clip, frames: int, frame_seconds: float) -> np.ndarray | None:
        if clip.events is None:
            return None
        target = np.zeros((frames, len(self.classes)), np.float32)
        for event in clip.events:
            target[frames_of(event, frame_seconds), self.columns[event.label]] = 1
        return target

    def clip_target(self, clip: Clip) -> np.ndarray | None:
        return self._marked(clip.tags)


class Characteristics(Events):
    """ACC: the classes are groups of events, and a group is active wherever one of its events is."""

    is_kept = False

    def __init__(self, groups: Mapping[str, Sequence[str]], event_classes: Sequence[str]) -> None:
        members = [label for labels in groups.values() for label in labels]
        problems = {
            "puts in no group": [label for label in event_classes if label not in members],
            "names classes that the dataset lacks:": [label for label in members if label not in event_classes],
            "puts in two groups": sorted({label for label in members if members.count(label) > 1}),
        }
        if found := [f"{problem} {some(labels)}" for problem, labels in problems.items() if labels]:
            raise UserError(f"grouping {', and '.join(found)}")
        self.classes = tuple(groups)
        self.columns = {label: column for column, labels in enumerate(groups.values()) for label in labels}


class Tags(_OfLabels):
    """Which classes a clip holds, whether its labels are tags or timed events."""

    has_frames = False

    def clip_target(self, clip: Clip) -> np.ndarray | None:
        return self._marked(clip.present)


class Scene(_OfLabels):
    has_frames = False
    is_exclusive = True

    def clip_target(self, clip: Clip) -> np.ndarray | None:
        return self._marked(None if clip.scene is None else [clip.scene])


BUILT_IN_TASKS: dict[str, type[Task]] = {"events": Events, "acc": Characteristics, "tags": Tags, "scene": Scene}


def built_in_specs(classes: Mapping[str, Sequence[str]]) -> dict[str, TaskSpec]:
    """From each task's name and its classes."""
    return {task: BUILT_IN_TASKS[task].spec_for(labels) for task, labels in classes.items()}
