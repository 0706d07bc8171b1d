"""A model's predictions for some clips, and the cases among them that are most worth a look."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from mtl_sed.core.errors import some
from mtl_sed.core.labels import Event
from mtl_sed.inspection.mistakes import Kind, Mistake, mistakes_of
from mtl_sed.scoring.frame_scores import Detections
from mtl_sed.scoring.postprocessing import PostProcessing
from mtl_sed.scoring.predictions import Predictions
from mtl_sed.scoring.reference import Reference


class Case(NamedTuple):
    clip: str
    span: tuple[float, float]
    classes: Sequence[str]  # the classes that the case is about
    remark: str


@dataclass(frozen=True)
class Findings:
    predictions: Predictions
    reference: Reference
    post_processing: PostProcessing

    @cached_property
    def detections(self) -> Detections:
        return self.post_processing.events(self.predictions)

    @cached_property
    def mistakes(self) -> list[Mistake]:
        return mistakes_of(self.detections, self.reference, self.post_processing.collar)

    def scores(self, clip: str, onset: float, offset: float) -> tuple[np.ndarray, dict[str, np.ndarray]]:
        """Return the centres of the frames between two times, and each class's unfiltered scores in those frames."""
        frames = self.predictions.frames
        own = frames.frames_of(self._places[clip])
        first = min(frames.offsets[own].searchsorted(onset, "right"), own.stop - own.start - 1)
        span = slice(own.start + first, own.start + max(frames.onsets[own].searchsorted(offset), first + 1))
        centres = (frames.onsets[span] + frames.offsets[span]) / 2
        return centres, dict(zip(frames.classes, self._silenced[:, span], strict=True))

    def worst(self, mistakes: Sequence[Mistake], most: int) -> list[Case]:
        """Return the worst mistakes, at most one per class and clip, so that one recording cannot fill the list."""
        cases: dict[tuple[str, str], Case] = {}
        for mistake in sorted(mistakes, key=self._gravity, reverse=True):
            if len(cases) == most:
                break
            classes = list(dict.fromkeys(event.label for event in mistake.labelled + mistake.detected))
            case = Case(mistake.clip, mistake.span, classes, self._remark(mistake))
            cases.setdefault((mistake.clip, mistake.label), case)
        return list(cases.values())

    def of_kind(self, *kinds: Kind) -> list[Mistake]:
        return [mistake for mistake in self.mistakes if mistake.kind in kinds]

    def least_sure(self) -> list[Case]:
        """Rank the clips by doubt: how near to 0.5 each frame's most doubtful class scores, averaged over frames."""
        ranked = []
        for clip, index in self._places.items():
            scores = self._silenced[:, self.predictions.frames.frames_of(index)]
            doubts = 4 * scores * (1 - scores)
            doubt, label = doubts.max(0).mean(), self.predictions.frames.classes[doubts.mean(1).argmax()]
            remark = f"doubt {doubt:.2f}, mostly about {label}"
            ranked.append((doubt, Case(clip, (0, self.reference.durations[clip]), [label], remark)))
        return [case for _, case in sorted(ranked, key=lambda pair: -pair[0])]

    @cached_property
    def _places(self) -> dict[str, int]:
        return {clip: index for index, clip in enumerate(self.predictions.clips)}

    @cached_property
    def _silenced(self) -> np.ndarray:
        return self.post_processing.silenced(self.predictions)

    def _mean_score(self, clip: str, event: Event) -> float:
        _, scores = self.scores(clip, event.onset, event.offset)
        return float(scores[event.label].mean()) if event.label in scores else 0.0

    def _gravity(self, mistake: Mistake) -> float:
        """Rate a mistake by how sure the model was, or for other kinds by its error in seconds or in event count."""
        if mistake.kind == "missed":
            return 1 - self._mean_score(mistake.clip, mistake.labelled[0])
        if mistake.kind in ("false", "confused"):
            return self._mean_score(mistake.clip, mistake.detected[0])
        if mistake.kind == "misplaced":
            pairs = zip(mistake.labelled, mistake.detected, strict=True)
            return max(abs(one[edge] - other[edge]) for one, other in pairs for edge in (1, 2))  # type: ignore[operator]
        return abs(len(mistake.labelled) - len(mistake.detected))

    def _remark(self, mistake: Mistake) -> str:
        label, gravity = mistake.label, self._gravity(mistake)
        labelled, detected = len(mistake.labelled), len(mistake.detected)
        match mistake.kind:
            case "missed":
                return f"{label} is labelled, and scores {1 - gravity:.2f}"
            case "false":
                middle, events = sum(mistake.span) / 2, self.reference.events[mistake.clip]
                there = {event.label for event in events if event.onset < middle < event.offset}
                labels = f"{some(sorted(there))} is" if there else "nothing is"
                return f"{label} scores {gravity:.2f} where {labels} labelled"
            case "confused":
                return f"{label} is taken for {mistake.detected[0].label}, which scores {gravity:.2f}"
            case "misplaced":
                return f"an edge of {label} is {gravity:.3g} s off"
        return f"{label}: {labelled} labelled, {detected} detected"
