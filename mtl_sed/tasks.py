"""What a branch learns, and how a clip's labels become its targets."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from mtl_sed.errors import UserError, some
from mtl_sed.labels import Clip

TaskName = Literal["events", "acc", "tags", "scene"]


def has_frames(task: str) -> bool:
    """Whether the task marks classes in each frame, and not only in the clip."""
    return task in ("events", "acc")


def is_exclusive(task: str) -> bool:
    """Whether a clip has exactly one of the task's classes."""
    return task == "scene"


@dataclass(frozen=True)
class Task:
    name: TaskName
    classes: tuple[str, ...]
    columns: Mapping[str, int]  # the class that each label of the corpus belongs to

    @classmethod
    def of_classes(cls, name: TaskName, classes: Sequence[str]) -> "Task":
        return cls(name, tuple(classes), {label: column for column, label in enumerate(classes)})

    @classmethod
    def of_groups(cls, groups: Mapping[str, Sequence[str]], event_classes: Sequence[str]) -> "Task":
        """Acoustic characteristics: a group is active wherever one of its events is."""
        members = [label for labels in groups.values() for label in labels]
        problems = {
            "puts in no group": [label for label in event_classes if label not in members],
            "names classes that the dataset lacks:": [label for label in members if label not in event_classes],
            "puts in two groups": sorted({label for label in members if members.count(label) > 1}),
        }
        if found := [f"{problem} {some(labels)}" for problem, labels in problems.items() if labels]:
            raise UserError(f"grouping {', and '.join(found)}")
        columns = {label: column for column, labels in enumerate(groups.values()) for label in labels}
        return cls("acc", tuple(groups), columns)

    def frame_target(self, clip: Clip, frames: int, frame_seconds: float) -> np.ndarray | None:
        """(frames, classes), with each edge at the nearest frame boundary and no event shorter than a frame."""
        if not has_frames(self.name) or clip.events is None:
            return None
        target = np.zeros((frames, len(self.classes)), np.float32)
        for label, onset, offset in clip.events:
            first, stop = round(onset / frame_seconds), round(offset / frame_seconds)
            if first == stop:
                first = int((onset + offset) / 2 / frame_seconds)
                stop = first + 1
            target[first:stop, self.columns[label]] = 1
        return target

    def clip_target(self, clip: Clip) -> np.ndarray | None:
        """(classes,). Timed events become tags only for a task that has no use for their times."""
        if self.name == "scene":
            labels = None if clip.scene is None else frozenset([clip.scene])
        else:
            labels = clip.tags if has_frames(self.name) else clip.present
        if labels is None:
            return None
        target = np.zeros(len(self.classes), np.float32)
        target[[self.columns[label] for label in labels]] = 1
        return target
