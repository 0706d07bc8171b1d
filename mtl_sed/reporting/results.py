"""From a detector's predictions to the figures and files that a run reports."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice
from pathlib import Path

import torch
from tqdm import tqdm

from mtl_sed.core.errors import some
from mtl_sed.core.features import spectrogram
from mtl_sed.core.labels import Clip, Event
from mtl_sed.core.tasks import Task
from mtl_sed.data.clip_set import ClipSet, FrameGrid
from mtl_sed.datasets.corpus import Source
from mtl_sed.detection.base import BaseDetector, ScoredClips
from mtl_sed.detection.detector import Detector
from mtl_sed.io.audio import read_mono
from mtl_sed.io.files import write_json
from mtl_sed.reporting import plots
from mtl_sed.scoring.frame_scores import Detections
from mtl_sed.scoring.predictions import Predictions
from mtl_sed.scoring.reference import Evaluation, Reference
from mtl_sed.scoring.scorecard import Scorecard

log = logging.getLogger(__name__)

EXAMPLE_CLIPS = 3


def reference_of(clips: ClipSet) -> Reference:
    return Reference.of_clips(clips.listed, clips.durations())


def predict(detector: Detector, clips: ClipSet) -> Predictions:
    batches = tqdm(clips.batches(), "Detecting", len(clips.in_order()), leave=False, delay=1)
    return detector.predict(batches, clips.durations())


def predict_files(detector: BaseDetector, files: Sequence[Clip]) -> tuple[Predictions, Reference]:
    predictions, durations = detector.predict_files(files)
    return predictions, replace(Reference.of_clips(files, durations), whole_files=True)


def clips_for(
    detector: Detector, sources: Sequence[Source], cache_dir: Path, tasks: Mapping[str, Task] = {}
) -> ClipSet:
    """Load the sources' clips with the detector's features, and with the targets of any `tasks`."""
    model = detector.network.settings
    return ClipSet(sources, tasks, model.features, FrameGrid.of(model), cache_dir, detector.encoder)


def predict_clips(detector: BaseDetector, source: Source, clip_seconds: float, cache_dir: Path) -> ScoredClips:
    """Score a source's cached clips. A network with another clip length scores their audio in windows instead."""

    def score(single: Detector) -> ScoredClips:
        if single.features.clip_seconds != clip_seconds:
            return single.predict_files(source.clips)
        clips = clips_for(single, [source], cache_dir)
        return predict(single, clips), clips.durations()

    return detector.through_networks(score)


def evaluation_on(detector: BaseDetector, source: Source, clip_seconds: float, cache_dir: Path) -> Evaluation:
    """Score a source. A user's files are scored whole, and a published corpus clip by clip, as in its paper."""
    if source.files:
        return Evaluation(*predict_files(detector, source.files))
    predictions, durations = predict_clips(detector, source, clip_seconds, cache_dir)
    return Evaluation(predictions, Reference.of_clips(source.listed, durations))


@dataclass(frozen=True)
class Results:
    detector: BaseDetector
    card: Scorecard
    detections: Detections
    examples: list[Clip] = field(default_factory=list)  # those whose spectrograms have been saved

    @classmethod
    def of(cls, detector: BaseDetector, evaluation: Evaluation, official: bool = True) -> "Results":
        """Compute each task's scores. `official` adds PSDS at 50 thresholds and the F1 scores that papers report."""
        predictions, reference, task_scores = evaluation
        card, post = Scorecard(reference), detector.post_processing
        detections: Detections = {}
        if "events" in predictions.classes:
            scores = post(predictions)
            detections = post.scored_events(predictions, scores, reference)
            if official and (absent := [label for label in scores.classes if label not in reference.classes]):
                log.warning("The scored clips have no %s, so the means over classes leave that out.", some(absent))
            if post.collar:
                card.add_event_f1(detections, post.collar)
            if official:
                card.add_thresholded(scores, detections)
            card.add_exact_psds(scores)
            card.add_frame_counts(detections)
            if post.tuned_thresholds:
                card.add_tuned_f1(post.events(predictions, scores))
        if "tags" in predictions.classes:
            card.add_tags(predictions, "tags", post.threshold)
        if "scene" in predictions.classes and reference.scenes:  # Only some members of an ensemble may know scenes.
            card.add_scenes(predictions)
        card.overall |= task_scores
        return cls(detector, card, detections)

    @property
    def metrics(self) -> dict[str, float]:
        return self.card.metrics | {"parameters": self.detector.parameter_count}

    def save(self, folder: Path, source: Source | None) -> None:
        """Write the plots and scores, with `metrics.json` last to mark the end. Spectrograms need a `source`."""
        card = self.card
        if card.curves:
            plots.save_for_paper(plots.psd_roc(card.curves), folder / "plots" / "psd_roc.png")
        if card.confusion:
            plots.save_for_paper(plots.confusion_matrix(card.confusion), folder / "plots" / "scene_confusion.png")
        if source is not None and self.detections:
            self._save_examples(folder / "plots", source)
        counts = {unit: vars(counted) for unit, counted in card.counts.items()}
        write_json(
            folder / "details.json", {"per_class": card.per_class, "counts": counts, "confusion": card.confusion}
        )
        write_json(folder / "metrics.json", self.metrics)

    def _save_examples(self, folder: Path, source: Source) -> None:
        """Plot the first clips that have events, however well they were detected."""
        features = self.detector.features
        for number, clip in enumerate(islice((clip for clip in source.clips if clip.events), EXAMPLE_CLIPS), 1):
            samples = read_mono(clip.audio, features.sample_rate, clip.start, features.clip_seconds, clip.channel)
            seconds = len(samples) / features.sample_rate
            levels = spectrogram(torch.from_numpy(samples), features).numpy()
            figure = plots.clip_events(
                clip.name, levels, seconds, clip.events, self._detected_in(clip, source, seconds)
            )
            plots.save(figure, folder / f"example_{number}.png")
            self.examples.append(clip)

    def _detected_in(self, clip: Clip, source: Source, seconds: float) -> list[Event]:
        """Return the detections in a clip, timed from the clip's start even if the whole file was scored."""
        scored = [clip, *(file for file in source.files if file.audio == clip.audio and file.start <= clip.start)][-1]
        lead = clip.start - scored.start
        events = (Event(label, onset - lead, offset - lead) for label, onset, offset in self.detections[scored.name])
        return [event for event in events if event.offset > 0 and event.onset < seconds]
