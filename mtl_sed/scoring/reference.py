"""The right answers for a set of clips."""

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
    listed: Mapping[str, tuple[Event, ...]]  # the whole set, with the clips that could not be scored
    events: Mapping[str, tuple[Event, ...]]  # of each clip that is scored, also those with none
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
        """Clips that are listed but not scored leave the reference, and are only counted."""
        events = {clip: listed[clip] for clip in scored}
        return cls(listed, events, {clip: durations[clip] for clip in events if clip in durations})

    @classmethod
    def of_clips(cls, listed: Sequence[Clip], durations: Mapping[str, float]) -> "Reference":
        """`durations` names the clips that are scored."""
        scored = [clip for clip in listed if clip.name in durations]
        return replace(
            cls.of({clip.name: clip.events or () for clip in listed}, durations, durations),
            tags={clip.name: clip.present or frozenset() for clip in scored},
            scenes={clip.name: clip.scene for clip in scored if clip.scene},
            recordings={clip.name: clip.recording for clip in scored},
            unknown={clip.name: clip.unknown for clip in scored if clip.unknown},
        )

    def present(self, task: str, predictions: Predictions) -> np.ndarray:
        """(clips, classes): the right answer to `predictions.chosen`."""
        truths = [{self.scenes[clip]} if task == "scene" else self.tags[clip] for clip in predictions.clips]
        return np.array([[label in truth for label in predictions.classes[task]] for truth in truths])

    def chosen(self, task: str, predictions: Predictions, threshold: float) -> np.ndarray:
        """`predictions.chosen`, without the classes that may or may not be in their clips."""
        return predictions.chosen(task, threshold) & self.known(task, predictions)

    def known(self, task: str, predictions: Predictions) -> np.ndarray:
        """(clips, classes): whether the labels settle that a class is in a clip, or that it is not."""
        classes = predictions.classes[task]
        known = np.ones((len(predictions.clips), len(classes)), bool)
        for row, clip in zip(known, predictions.clips, strict=True):
            if task != "scene" and (gaps := self.gaps.get(clip)):
                row[:] = [label in self.tags[clip] or not gaps[label] for label in classes]
        return known

    @cached_property
    def gaps(self) -> dict[str, Gaps]:
        """Of the scored clips that have unknown stretches."""
        return {clip: Gaps(self.unknown[clip], events) for clip, events in self.events.items() if clip in self.unknown}

    def has_set_without(self, classes: Sequence[str]) -> bool:
        """Whether some clips belong to a set of labels that lacks any of these classes."""
        sets = {each.excepted for found in self.unknown.values() for each in found if each.excepted}
        return not all(own.issuperset(classes) for own in sets)

    @cached_property
    def classes(self) -> tuple[str, ...]:
        """Those that occur. A class with no events has no true-positive rate, and is in no mean over classes."""
        return tuple(sorted({event.label for events in self.events.values() for event in events}))


class Evaluation(NamedTuple):
    """A network's answers on a split, with the right ones."""

    predictions: Predictions
    reference: Reference
    task_scores: Mapping[str, float] = {}  # of auxiliary tasks, whose predictions are not kept
