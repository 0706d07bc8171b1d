"""What a branch learns, and how a clip's labels become its targets."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Annotated

import numpy as np
from pydantic import Field

from mtl_sed.core.errors import UserError, some
from mtl_sed.core.labels import PRESENT_ABOVE, Clip, Event, SoftLabel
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
    has_frames = True  # Whether classes are marked in each frame, and not only for the whole clip.
    is_exclusive = False  # Exactly one class holds at a time, so the branch ends in a softmax.
    is_kept = False  # The detector keeps its branch. Other tasks only help training.
    # Whether the task handles `clip.unknown` itself. If not, every frame in which any class is unknown is masked.
    masks_unknown = False

    def frame_target(self, clip: Clip, frames: int, frame_seconds: float) -> np.ndarray | None:
        """Return the clip's target for each frame, (frames, classes)."""
        return None

    def clip_target(self, clip: Clip) -> np.ndarray | None:
        """Return the target for the whole clip, (classes,)."""
        return None

    @classmethod
    def spec_for(cls, classes: Sequence[str]) -> TaskSpec:
        kind = {name: getattr(cls, name) for name in ("has_frames", "is_exclusive", "is_kept")}
        return TaskSpec(classes=tuple(classes), **kind)

    @property
    def spec(self) -> TaskSpec:
        return TaskSpec.parse({name: getattr(self, name) for name in TaskSpec.model_fields}, type(self).__name__)


def frames_of(event: Event | SoftLabel, frame_seconds: float) -> slice:
    """Return an event's frames. Each edge is rounded to the nearest frame boundary, and at least one frame is kept."""
    first, stop = round(event.onset / frame_seconds), round(event.offset / frame_seconds)
    if first == stop:
        first = int((event.onset + event.offset) / 2 / frame_seconds)
        stop = first + 1
    return slice(first, stop)


def frames_touched(onset: float, offset: float, frame_seconds: float, margin: int = 0) -> slice:
    first, stop = math.floor(onset / frame_seconds + 1e-6), math.ceil(offset / frame_seconds - 1e-6)
    return slice(max(0, first - margin), stop + margin)


def _hidden(clip: Clip, columns: Mapping[str, int]) -> Iterator[tuple[float, float, list[int]]]:
    """Yield each unknown stretch's onset and offset, and the columns of the classes that are unknown in it."""
    for each in clip.unknown:
        labels = columns if each.label is None else columns.keys() & {each.label}
        yield each.onset, each.offset, [columns[label] for label in labels if each.hides(label)]


def _settled(target: np.ndarray, soft: np.ndarray, is_hidden: np.ndarray) -> np.ndarray:
    """Lay the soft labels over the target, and set it to NaN where `is_hidden`, unless the class is marked present.

    `soft` is NaN where there is no soft label.
    """
    target = np.where(np.isnan(soft), target, soft)
    target[is_hidden & (target <= PRESENT_ABOVE)] = np.nan
    return target


class _OfLabels(Task):
    """A task whose classes stand for the corpus's labels."""

    is_kept = masks_unknown = True

    def __init__(self, classes: Sequence[str]) -> None:
        self.classes = tuple(classes)
        self.columns = {label: column for column, label in enumerate(classes)}

    def _marked(self, labels: Iterable[str] | None) -> np.ndarray | None:
        if labels is None:
            return None
        target = np.zeros(len(self.classes), np.float32)
        target[[self.columns[label] for label in labels]] = 1
        return target

    def _tagged(self, clip: Clip, labels: Iterable[str] | None) -> np.ndarray | None:
        """Return the clip's target. A class that is unknown anywhere in the clip is NaN, unless marked present."""
        if (target := self._marked(labels)) is None or not (clip.soft or clip.unknown):
            return target
        soft, is_hidden = np.full_like(target, np.nan), np.zeros(target.shape, bool)
        for label, _, _, probability in clip.soft:
            soft[self.columns[label]] = np.fmax(soft[self.columns[label]], probability)
        for _, _, columns in _hidden(clip, self.columns):
            is_hidden[columns] = True
        return _settled(target, soft, is_hidden)


class Events(_OfLabels):
    """When each class sounds. Clips that have only tags train the clip scores."""

    def frame_target(self, clip: Clip, frames: int, frame_seconds: float) -> np.ndarray | None:
        if clip.events is None:
            return None
        target = np.zeros((frames, len(self.classes)), np.float32)
        for event in clip.events:
            target[frames_of(event, frame_seconds), self.columns[event.label]] = 1
        if not (clip.soft or clip.unknown):
            return target
        soft, is_hidden = np.full_like(target, np.nan), np.zeros(target.shape, bool)
        for each in clip.soft:
            values = soft[frames_of(each, frame_seconds), self.columns[each.label]]
            np.fmax(values, each.probability, out=values)
        for onset, offset, columns in _hidden(clip, self.columns):
            is_hidden[frames_touched(onset, offset, frame_seconds), columns] = True
        return _settled(target, soft, is_hidden)

    def clip_target(self, clip: Clip) -> np.ndarray | None:
        return self._tagged(clip, clip.tags)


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


class Boundaries(Task):
    """Where events begin and end: the onsets and offsets of any class, and then those of each class.

    A target is a Gaussian around the exact time, so that its peak tells where within a frame the edge lies.
    """

    is_kept = masks_unknown = True
    DEVIATION, REACH = 1.0, 3  # frames

    def __init__(self, event_classes: Sequence[str]) -> None:
        self.classes = ("onset", "offset", *(f"{c}: {edge}" for c in event_classes for edge in ("onset", "offset")))
        self.columns = {label: 2 + 2 * index for index, label in enumerate(event_classes)}

    def frame_target(self, clip: Clip, frames: int, frame_seconds: float) -> np.ndarray | None:
        if clip.events is None:
            return None
        target = np.zeros((frames, len(self.classes)), np.float32)
        times = np.array([event[1:] for event in clip.events]).reshape(-1, 2, 1) / frame_seconds
        near = np.floor(times).astype(int) + np.arange(-self.REACH, self.REACH + 1)  # (events, 2, frames)
        heights = np.exp(-0.5 * ((near + 0.5 - times) / self.DEVIATION) ** 2)
        # An event that reaches an end of the clip may go on beyond it.
        end = frames if clip.end is None else min(frames, (clip.end - clip.start) / frame_seconds)
        heights[((times < 1e-3) | (times > end - 1e-3))[..., 0]] = np.nan
        own = np.array([self.columns[event.label] for event in clip.events], int).reshape(-1, 1, 1)
        inside = (near >= 0) & (near < frames)
        for first in (0, own):
            columns = np.broadcast_to(first + np.arange(2)[:, None], near.shape)
            with np.errstate(invalid="ignore"):  # NaN is meant to spread.
                np.maximum.at(target, (near[inside], columns[inside]), heights[inside].astype(np.float32))
        # An edge inside an unknown stretch would spread up to REACH frames beyond it, and would also count in the two
        # columns for any class.
        for onset, offset, hidden in _hidden(clip, self.columns):
            edges = [first + edge for first in (0, *hidden) for edge in (0, 1)] if hidden else []
            target[frames_touched(onset, offset, frame_seconds, self.REACH), edges] = np.nan
        return target


class Tags(_OfLabels):
    """Which classes a clip holds, whether its labels are tags or timed events."""

    has_frames = False

    def clip_target(self, clip: Clip) -> np.ndarray | None:
        return self._tagged(clip, clip.present)


class Scene(_OfLabels):
    has_frames = False
    is_exclusive = True

    def clip_target(self, clip: Clip) -> np.ndarray | None:
        return self._marked(None if clip.scene is None else [clip.scene])


BUILT_IN_TASKS: dict[str, type[Task]] = {
    "events": Events,
    "acc": Characteristics,
    "boundaries": Boundaries,
    "tags": Tags,
    "scene": Scene,
}


def built_in_specs(classes: Mapping[str, Sequence[str]]) -> dict[str, TaskSpec]:
    """Return the specs of built-in tasks, given each task's name and classes."""
    return {task: BUILT_IN_TASKS[task].spec_for(labels) for task, labels in classes.items()}
