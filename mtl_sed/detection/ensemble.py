"""Several trained models as one, whose scores are the mean of theirs."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, Self

import numpy as np
from pydantic import PositiveInt

from mtl_sed.core.errors import UserError, require_format, some
from mtl_sed.core.features import FeatureSettings
from mtl_sed.core.labels import Clip
from mtl_sed.core.parts import unless_empty
from mtl_sed.core.settings import Settings
from mtl_sed.core.tasks import TaskSpec
from mtl_sed.detection.base import BaseDetector, ScoredClips, Wanted
from mtl_sed.detection.live_frames import LiveFrames, MeanFrames
from mtl_sed.detection.model_files import DESCRIPTION_FILE, FORMAT_VERSION
from mtl_sed.detection.pipeline import Source
from mtl_sed.detection.result import EVENTS, Detection, Piece, clip_labels
from mtl_sed.detection.tracks import FrameTracks
from mtl_sed.io.files import read_json, write_json
from mtl_sed.scoring.averaging import RunningMean, mean_by_task, mean_predictions
from mtl_sed.scoring.postprocessing import PostProcessing
from mtl_sed.scoring.predictions import Predictions


class _Description(Settings):
    format_version: int
    members: PositiveInt  # a count, not paths: the folders are numbered, so that the file cannot point elsewhere
    post_processing: PostProcessing
    channel: Annotated[PositiveInt | None, unless_empty(lambda: None)]


def require_alike(members: Mapping[Path, BaseDetector]) -> None:
    """Raise an error unless the members have the same main task, and the same classes in each task that they share."""
    (first, leader), *_ = members.items()
    known: dict[str, tuple[Path, TaskSpec]] = {}
    for path, member in members.items():
        if member.main_task != leader.main_task:
            raise UserError(f"the main task of {first} is {leader.main_task}, and that of {path} is {member.main_task}")
        for name, task in member.tasks.items():
            other, theirs = known.setdefault(name, (path, task))
            if task != theirs:
                odd = some(sorted({*task.classes} ^ {*theirs.classes})) or "they are in another order"
                raise UserError(f"{other} and {path} differ in the classes of {name}: {odd}")


@dataclass(frozen=True)
class Ensemble(BaseDetector):
    """Averages its members' scores. Each member uses its own windows and sample rate, and silences its own scores."""

    members: tuple[BaseDetector, ...]
    post_processing: PostProcessing
    channel: int | None = None

    @cached_property
    def tasks(self) -> Mapping[str, TaskSpec]:
        return {name: task for member in self.members for name, task in member.tasks.items()}

    @property
    def features(self) -> FeatureSettings:
        return self.members[0].features

    @property
    def frame_seconds(self) -> float:
        return min(member.frame_seconds for member in self.members)

    @property
    def parameter_count(self) -> int:
        return sum(member.parameter_count for member in self.members)

    def with_post_processing(self, post_processing: PostProcessing) -> Self:
        return replace(self, post_processing=post_processing)

    def live_frames(self, rate: float, float32: bool, hurries: bool) -> LiveFrames:
        return MeanFrames([member.live_frames(rate, float32, hurries) for member in self.members])

    def through_networks(self, score: Callable[[Any], ScoredClips]) -> ScoredClips:
        predictions, (durations, *_) = zip(*(member.through_networks(score) for member in self.members), strict=True)
        return self.mean_of(predictions, durations), durations

    def predict_files(self, files: Sequence[Clip]) -> ScoredClips:
        """Score the files member by member, so that each reads a section of a file at its own sample rate."""
        return self.through_networks(lambda detector: detector.predict_files(files))

    def mean_of(self, predictions: Sequence[Predictions], durations: dict[str, float]) -> Predictions:
        """Silence and average the members' predictions. Frame lengths come from the members, as format 1 lacks them."""
        silenced = [
            replace(member.post_processing.with_silencing(its), frame_seconds=member.frame_seconds)
            for member, its in zip(self.members, predictions, strict=True)
        ]
        return mean_predictions(silenced, durations)

    def detections(self, sources: Sequence[Source], wanted: Wanted) -> Iterator[Detection | UserError]:
        pieces = self.raw_pieces(sources, wanted)
        if EVENTS not in self.tasks:
            yield from (piece for piece in pieces if not isinstance(piece, np.ndarray))
            return
        for _ in sources:
            tracks = FrameTracks(self.classes_by_task, self.post_processing, wanted.scores)
            while isinstance(piece := next(pieces), np.ndarray):
                tracks.take(piece)
            if isinstance(piece, Detection):
                events = tracks.finish(self.frame_seconds, piece.seconds)
                piece = replace(
                    piece, events=events, frame_scores=tracks.frame_scores, boundary_scores=tracks.boundary_scores
                )
            yield piece

    def raw_pieces(self, sources: Sequence[Source], wanted: Wanted) -> Iterator[Piece]:
        quiet = wanted._replace(progress=False, overview=False)
        streams = [member.raw_pieces(sources, quiet if index else wanted) for index, member in enumerate(self.members)]
        for _ in sources:
            yield from self._one_recording(streams)
        for stream in streams:  # Exhaust each stream, so that its progress bar closes.
            next(stream, None)

    def _one_recording(self, streams: Sequence[Iterator[Piece]]) -> Iterator[Piece]:
        """Average one recording's scores. The member that is furthest behind is read next, to keep memory bounded."""
        mean, unfinished = RunningMean([member.frame_seconds for member in self.members]), list(range(len(streams)))
        found: dict[int, Detection] = {}
        failures = []
        while unfinished:
            member = min(unfinished, key=mean.seconds_received.item)
            if isinstance(piece := next(streams[member]), Detection):
                found[member] = piece
            elif isinstance(piece, UserError):
                failures.append(piece)
            elif not failures:
                mean.add(member, piece)
            if not isinstance(piece, np.ndarray):
                unfinished.remove(member)
            yield from () if failures else mean.take(is_last=not unfinished)
        yield failures[0] if failures else self._joined([found[member] for member in sorted(found)])

    def _joined(self, found: Sequence[Detection]) -> Detection:
        means = mean_by_task([each.as_output().by_task for each in found])
        scores = {task: dict(zip(self.tasks[task].classes, means[task].tolist(), strict=True)) for task in means}
        scene, tags = clip_labels(scores, self.post_processing.threshold)
        return replace(found[0], scene=scene, tags=tags, clip_scores=scores, frame_seconds=self.frame_seconds)

    def save(self, folder: str | Path) -> None:
        for number, member in enumerate(self.members, 1):
            member.save(_member_folder(Path(folder), number))
        description = _Description(
            format_version=FORMAT_VERSION,
            members=len(self.members),
            post_processing=self.post_processing,
            channel=self.channel,
        )
        write_json(Path(folder) / DESCRIPTION_FILE, description.model_dump(mode="json"))

    @classmethod
    def read(cls, folder: Path, load: Callable[[Path], BaseDetector]) -> Self:
        stored = read_json(path := folder / DESCRIPTION_FILE)
        require_format(stored.get("format_version"), FORMAT_VERSION, path)
        description = _Description.parse(stored, path)
        folders = (_member_folder(folder, number + 1) for number in range(description.members))
        require_alike(members := {each: load(each) for each in folders})
        return cls(tuple(members.values()), description.post_processing, description.channel)


def _member_folder(model: Path, number: int) -> Path:
    return model / "members" / str(number)
