"""What one network and an ensemble have in common: events from files and arrays."""

import numbers
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
from torch import Tensor

from mtl_sed.core.errors import UserError, nearest, some
from mtl_sed.core.features import FeatureSettings
from mtl_sed.core.labels import Clip
from mtl_sed.core.tasks import TaskSpec
from mtl_sed.detection.arrays import array_stream, checked_rate
from mtl_sed.detection.inputs import find_audio
from mtl_sed.detection.live import EventStream
from mtl_sed.detection.live_frames import LiveFrames
from mtl_sed.detection.pipeline import Source
from mtl_sed.detection.result import EVENTS, Detection, Piece
from mtl_sed.io.audio import read_mono
from mtl_sed.io.channels import heard_channels
from mtl_sed.io.streams import Stream, file_stream
from mtl_sed.scoring.postprocessing import PostProcessing
from mtl_sed.scoring.predictions import Predictions

ScoredClips = tuple[Predictions, dict[str, float]]  # the predictions, and each clip's duration


class Wanted(NamedTuple):
    scores: bool = True
    float32: bool = False
    progress: bool = True
    overview: bool = False
    limits_scores: bool = True  # whether a recording is refused if its frame scores would take too much memory


class BaseDetector(ABC):
    post_processing: PostProcessing
    channel: int | None  # the channel to analyse, counted from 1; None is the mean of all

    @property
    @abstractmethod
    def tasks(self) -> Mapping[str, TaskSpec]:
        """The model's tasks by name, with the main task first."""

    @property
    @abstractmethod
    def features(self) -> FeatureSettings:
        """The feature settings, which are used to cut a dataset into clips and to draw spectrograms."""

    @property
    @abstractmethod
    def frame_seconds(self) -> float: ...

    @property
    @abstractmethod
    def parameter_count(self) -> int: ...

    @abstractmethod
    def with_post_processing(self, post_processing: PostProcessing) -> Self: ...

    @abstractmethod
    def detections(self, sources: Sequence[Source], wanted: Wanted) -> Iterator[Detection | UserError]:
        """Yield a `Detection` or an error for each source, in order."""

    @abstractmethod
    def raw_pieces(self, sources: Sequence[Source], wanted: Wanted) -> Iterator[Piece]:
        """For each source, yield its silenced frame scores in parts, then an error or a `Detection` without events."""

    @abstractmethod
    def live_frames(self, rate: float, float32: bool, hurries: bool) -> LiveFrames:
        """Return a scorer for live audio at `rate`. With `hurries`, it does not wait for later windows."""

    @abstractmethod
    def through_networks(self, score: Callable[[Any], ScoredClips]) -> ScoredClips:
        """Call `score` with each of the model's networks as a `Detector`, and combine the results."""

    @abstractmethod
    def save(self, folder: str | Path) -> None: ...

    @property
    def main_task(self) -> str:
        return next(iter(self.tasks))

    @property
    def classes(self) -> tuple[str, ...]:
        return self.tasks[self.main_task].classes

    @property
    def classes_by_task(self) -> dict[str, tuple[str, ...]]:
        return {name: task.classes for name, task in self.tasks.items()}

    def at_threshold(self, threshold: float) -> Self:
        """Return a copy with one threshold for all classes, in place of the tuned ones."""
        settings = self.post_processing.model_dump() | {"threshold": threshold, "tuned_thresholds": {}}
        return self.with_post_processing(PostProcessing.parse(settings))

    def on_channel(self, channel: int | None) -> Self:
        """Return a copy that analyses this channel, counted from 1, or with None the mean of all channels."""
        if channel is not None and not (isinstance(channel, numbers.Integral) and channel >= 1):
            raise UserError(f"a channel is a whole number from 1 up, and not {channel!r}")
        return replace(self, channel=channel and int(channel))  # type: ignore[type-var]

    def raw(self) -> Self:
        """Return a copy that finds no events, and whose frame scores are silenced but not smoothed."""
        return self.with_post_processing(self.post_processing.unfiltered()).at_threshold(1)

    def chosen_classes(self, classes: str | Iterable[str] | None) -> tuple[str, ...] | None:
        """Check the event or tag classes that a user named, and return them in the model's order. None means all.

        A string that is not itself a class's name is read as a comma-separated list.
        """
        if classes is None:
            return None
        known = self.classes_by_task.get(EVENTS) or self.classes_by_task.get("tags")
        if not known:
            raise UserError(f"classes are chosen among events or tags, and this model's task is {self.main_task}")
        texts = [classes] if isinstance(classes, str) else map(str, classes)
        parts = ([text] if text in known else map(str.strip, text.split(",")) for text in texts)
        if not (named := [label for labels in parts for label in labels if label]):
            raise UserError(f"the list of classes is empty; the model has {some(known, 20)}")
        for label in named:
            if label not in known:
                hint = f"did you mean {near!r}?" if (near := nearest(label, known)) else f"it has {some(known, 20)}"
                raise UserError(f"the model has no class {label!r}; {hint}")
        return tuple(label for label in known if label in named)

    def __call__(
        self,
        audio: str | Path | np.ndarray | Tensor,
        sample_rate: float | None = None,
        *,
        classes: Iterable[str] | None = None,
        scores: bool = True,
        float32: bool = False,
        progress: bool = True,
    ) -> Detection:
        """Detect the events in a file, or in an array of samples with its `sample_rate`.

        `classes` limits the report to those classes. `scores` keeps the frame scores. `float32` turns bfloat16 off.
        """
        if not isinstance(audio, str | Path):
            source = partial(array_stream, audio, sample_rate)
        elif sample_rate is None:
            source = partial(file_stream, Path(audio))
        else:
            raise UserError("sample_rate is for arrays; a file has its own")
        (outcome,) = self._outcomes([source], Wanted(scores, float32, progress), classes)
        if isinstance(outcome, UserError):
            raise outcome
        return outcome

    def detect_files(
        self,
        paths: str | Path | Iterable[str | Path],
        *,
        classes: Iterable[str] | None = None,
        scores: bool = True,
        float32: bool = False,
        progress: bool = True,
        overview: bool = False,
    ) -> Iterator[tuple[Path, Detection | UserError]]:
        """Yield each audio file in these files and folders, with its `Detection` or the error that it caused.

        Short files share batches. `overview` keeps a spectrogram to plot.
        """
        files = list(find_audio([paths] if isinstance(paths, str | Path) else paths))
        sources = [partial(file_stream, file) for file in files]
        return zip(files, self._outcomes(sources, Wanted(scores, float32, progress, overview), classes), strict=True)

    def _outcomes(
        self, sources: Sequence[Source], wanted: Wanted, classes: Iterable[str] | None
    ) -> Iterator[Detection | UserError]:
        """Detect all classes and then keep the chosen ones, so that an omitted class is not mistaken for another."""
        heard = [partial(_on_channel, source, self.channel) for source in sources]
        chosen, outcomes = self.chosen_classes(classes), self.detections(heard, wanted)
        return (each.only(chosen) if chosen and isinstance(each, Detection) else each for each in outcomes)

    def stream(
        self,
        sample_rate: float,
        *,
        delay: float | None = None,
        classes: Iterable[str] | None = None,
        float32: bool = False,
    ) -> EventStream:
        """Start detecting in live audio. The stream's `push` and `flush` return the events that have ended.

        The events are the same as for that audio in a file. With a `delay`, each is returned at most that many seconds
        after its end, and they may then differ from the file's.
        """
        if EVENTS not in self.tasks:
            raise UserError(f"a stream gives events, and this model's task is {self.main_task}")
        rate, labels = checked_rate(sample_rate, "a stream"), self.tasks[EVENTS].classes
        frames = self.live_frames(rate, float32, hurries=delay is not None)
        reported = self.chosen_classes(classes) or labels
        return EventStream(frames, rate, labels, self.post_processing, delay, reported, self.channel)

    def predict_files(self, files: Sequence[Clip]) -> ScoredClips:
        """Return the files' scores, silenced but not yet filtered or thresholded, and their durations."""
        rate = self.features.sample_rate
        sources = [
            partial(file_stream, file.audio, file.channel) if file.end is None else partial(_section_stream, file, rate)
            for file in files
        ]
        outputs, durations = [], {}
        for file, found in zip(files, self.raw().detections(sources, Wanted(limits_scores=False)), strict=True):
            if isinstance(found, UserError):
                raise found
            outputs.append(found.as_output())
            durations[file.name] = found.seconds
        return Predictions.of(outputs, durations, self.classes_by_task, self.frame_seconds), durations


@contextmanager
def _on_channel(source: Source, channel: int | None) -> Iterator[Stream]:
    with source() as stream:
        yield replace(stream, blocks=(heard_channels(block, channel, stream.name) for block in stream.blocks))


def _section_stream(section: Clip, rate: int) -> AbstractContextManager[Stream]:
    assert section.end is not None
    samples = read_mono(section.audio, rate, section.start, section.end - section.start, section.channel)
    return array_stream(samples, rate)
