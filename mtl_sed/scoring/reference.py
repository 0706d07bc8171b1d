"""The right answers for a set of clips."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from mtl_sed.core.labels import Clip, Event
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
        )

    def present(self, task: str, predictions: Predictions) -> np.ndarray:
        """(clips, classes): the right answer to `predictions.chosen`."""
        truths = [{self.scenes[clip]} if task == "scene" else self.tags[clip] for clip in predictions.clips]
        return np.array([[label in truth for label in predictions.classes[task]] for truth in truths])

    @cached_property
    def classes(self) -> tuple[str, ...]:
        """Those that occur. A class with no events has no true-positive rate, and is in no mean over classes."""
        return tuple(sorted({event.label for events in self.events.values() for event in events}))


class Evaluation(NamedTuple):
    """A network's answers on a split, with the right ones."""

    predictions: Predictions
    reference: Reference
    task_scores: Mapping[str, float] = {}  # of auxiliary tasks, whose predictions are not kept
