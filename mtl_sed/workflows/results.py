"""From a detector's predictions to the figures and files that a run reports."""

import logging
from dataclasses import dataclass, field
from pathlib import Path

from tqdm import tqdm

from mtl_sed import plots
from mtl_sed.data.clip_set import ClipSet
from mtl_sed.detector import Detector
from mtl_sed.errors import some
from mtl_sed.features import decibels, frames_covering
from mtl_sed.files import write_json
from mtl_sed.labels import Clip
from mtl_sed.scoring.frame_scores import Detections
from mtl_sed.scoring.predictions import Predictions
from mtl_sed.scoring.reference import Reference
from mtl_sed.scoring.scorecard import Scorecard

log = logging.getLogger(__name__)

EXAMPLE_CLIPS = 3


def reference_of(clips: ClipSet) -> Reference:
    return Reference.of_clips(clips.listed, clips.durations())


def predict(detector: Detector, clips: ClipSet) -> Predictions:
    return detector.predict(tqdm(clips.in_order(), "Detecting", leave=False, delay=1), clips.durations())


@dataclass(frozen=True)
class Results:
    detector: Detector
    card: Scorecard
    detections: Detections
    examples: list[Clip] = field(default_factory=list)  # those whose spectrograms have been saved

    @classmethod
    def of(cls, detector: Detector, predictions: Predictions, reference: Reference, official: bool = True) -> "Results":
        """The scores of each task. `official` adds PSDS at 50 thresholds and the published F1 scores."""
        card, threshold = Scorecard(reference), detector.post_processing.threshold
        detections: Detections = {}
        if "events" in predictions.classes:
            scores = detector.post_processing(predictions)
            detections = scores.detect(threshold)
            if official and (absent := [label for label in scores.classes if label not in reference.classes]):
                log.warning("The scored clips have no %s, so the means over classes leave that out.", some(absent))
            if official:
                card.add_thresholded(scores, threshold)
            card.add_exact_psds(scores)
            card.add_frame_counts(detections)
            if detector.post_processing.tuned_thresholds:
                card.add_tuned_f1(scores.detect(detector.post_processing.event_thresholds(scores.classes)))
        if "tags" in predictions.classes:
            card.add_tags(predictions, "tags", threshold)
        if "scene" in predictions.classes:
            card.add_scenes(predictions)
        return cls(detector, card, detections)

    @property
    def metrics(self) -> dict[str, float]:
        return self.card.metrics | {"parameters": self.detector.parameter_count}

    def save(self, folder: Path, clips: ClipSet | None) -> None:
        """`metrics.json` comes last, and marks the folder as finished. Spectrograms need the `clips`."""
        card = self.card
        if card.curves:
            plots.save(plots.psd_roc(card.curves), folder / "plots" / "psd_roc.png")
        if card.confusion:
            plots.save(plots.confusion_matrix(card.confusion), folder / "plots" / "scene_confusion.png")
        if clips is not None and self.detections:
            self._save_examples(folder / "plots", clips)
        counts = {unit: vars(counted) for unit, counted in card.counts.items()}
        write_json(
            folder / "details.json", {"per_class": card.per_class, "counts": counts, "confusion": card.confusion}
        )
        write_json(folder / "metrics.json", self.metrics)

    def _save_examples(self, folder: Path, clips: ClipSet) -> None:
        """The first clips that have events, however well they were detected."""
        features = self.detector.network.settings.features
        with_events = [index for index, clip in enumerate(clips.clips) if clip.events]
        for number, index in enumerate(with_events[:EXAMPLE_CLIPS], 1):
            name, seconds = clips.clips[index].name, min(clips.seconds[index], features.clip_seconds)
            mels = clips[[index]].mels[0, :, : frames_covering(seconds, features.hop_seconds)]
            levels = decibels(mels, features.db_range).numpy()
            figure = plots.clip_events(name, levels, seconds, self.card.reference.events[name], self.detections[name])
            plots.save(figure, folder / f"example_{number}.png")
            self.examples.append(clips.clips[index])
