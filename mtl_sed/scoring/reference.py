"""The ground truth for a set of clips."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from mtl_sed.core.gaps import Gaps
from mtl_sed.core.labels import Clip, Event, Unknown
from mtl_sed.scoring.predictions import Predictions


@dataclass(frozen=True)
class Reference:
    listed: Mapping[str, tuple[Event, ...]]  # the events of all clips, including those that could not be scored
    events: Mapping[str, tuple[Event, ...]]  # the events of each scored clip, which may have none
    durations: Mapping[str, float]  # PSDS alone needs them
    tags: Mapping[str, frozenset[str]] = field(default_factory=dict)
    scenes: Mapping[str, str] = field(default_factory=dict)
    recordings: Mapping[str, str] = field(default_factory=dict)
    whole_files: bool = False  # whether these are a user's files, which are scored as `detect` treats them
    unknown: Mapping[str, tuple[Unknown, ...]] = field(default_factory=dict)  # of the clips that have any

    @classmethod
    def of(
        cls, listed: Mapping[str, tuple[Event, ...]], scored: Iterable[str], durations: Mapping[str, float]
    ) -> "Reference":
        """Build a reference for the `scored` clips. The other listed clips are only counted."""
        events = {clip: listed[clip] for clip in scored}
        return cls(listed, events, {clip: durations[clip] for clip in events if clip in durations})

    @classmethod
    def of_clips(cls, listed: Sequence[Clip], durations: Mapping[str, float]) -> "Reference":
        """Build a reference from labelled clips, of which those named in `durations` are scored."""
        scored = [clip for clip in listed if clip.name in durations]
        return replace(
            cls.of({clip.name: clip.events or () for clip in listed}, durations, durations),
            tags={clip.name: clip.present or frozenset() for clip in scored},
            scenes={clip.name: clip.scene for clip in scored if clip.scene},
            recordings={clip.name: clip.recording for clip in scored},
            unknown={clip.name: clip.unknown for clip in scored if clip.unknown},
        )

    def present(self, task: str, predictions: Predictions) -> np.ndarray:
        """Mark the classes that are truly in each clip, (clips, classes), to compare with `predictions.chosen`."""
        truths = [{self.scenes[clip]} if task == "scene" else self.tags[clip] for clip in predictions.clips]
        return np.array([[label in truth for label in predictions.classes[task]] for truth in truths])

    def chosen(self, task: str, predictions: Predictions, threshold: float) -> np.ndarray:
        """Return `predictions.chosen`, without the classes whose presence in a clip is unknown."""
        return predictions.chosen(task, threshold) & self.known(task, predictions)

    def known(self, task: str, predictions: Predictions) -> np.ndarray:
        """Mark where the labels say whether or not a class is in a clip, as (clips, classes)."""
        classes = predictions.classes[task]
        known = np.ones((len(predictions.clips), len(classes)), bool)
        for row, clip in zip(known, predictions.clips, strict=True):
            if task != "scene" and (gaps := self.gaps.get(clip)):
                row[:] = [label in self.tags[clip] or not gaps[label] for label in classes]
        return known

    @cached_property
    def gaps(self) -> dict[str, Gaps]:
        """The stretches in which classes are unknown, for each scored clip that has any."""
        return {clip: Gaps(self.unknown[clip], events) for clip, events in self.events.items() if clip in self.unknown}

    def has_set_without(self, classes: Sequence[str]) -> bool:
        """Whether some clips belong to a set of labels that lacks any of these classes."""
        sets = {each.excepted for found in self.unknown.values() for each in found if each.excepted}
        return not all(own.issuperset(classes) for own in sets)

    @cached_property
    def classes(self) -> tuple[str, ...]:
        """The classes that have events. Any other has no true-positive rate, and is left out of means over classes."""
        return tuple(sorted({event.label for events in self.events.values() for event in events}))


class Evaluation(NamedTuple):
    """A network's predictions for one split of the data, with the ground truth."""

    predictions: Predictions
    reference: Reference
    task_scores: Mapping[str, float] = {}  # the scores of auxiliary tasks, whose predictions are not kept
