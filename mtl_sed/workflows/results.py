"""From a detector's predictions to the figures and files that a run reports."""

import logging
from dataclasses import dataclass
from pathlib import Path

from tqdm import tqdm

from mtl_sed import plots
from mtl_sed.data.clip_set import ClipSet
from mtl_sed.data.corpus import Source
from mtl_sed.detector import Detector
from mtl_sed.errors import some
from mtl_sed.features import decibels, frames_covering
from mtl_sed.files import write_json
from mtl_sed.labels import Event
from mtl_sed.scoring.frame_scores import FrameScores
from mtl_sed.scoring.official import missing_libraries
from mtl_sed.scoring.predictions import Predictions
from mtl_sed.scoring.reference import Reference
from mtl_sed.scoring.scorecard import Scorecard

log = logging.getLogger(__name__)

EXAMPLE_CLIPS = 3


def listed_events(source: Source) -> dict[str, tuple[Event, ...]]:
    return {clip.name: clip.events or () for clip in source.listed}


def reference_of(source: Source, clips: ClipSet) -> Reference:
    durations = clips.durations()
    return Reference.of(listed_events(source), durations, durations)


def predict(detector: Detector, clips: ClipSet) -> Predictions:
    return detector.predict(tqdm(clips.in_order(), "Detecting", leave=False, delay=1), clips.durations())


@dataclass(frozen=True)
class Results:
    detector: Detector
    scores: FrameScores  # post-processed
    card: Scorecard

    @classmethod
    def of(cls, detector: Detector, predictions: Predictions, reference: Reference) -> "Results":
        scores, card = detector.post_processing(predictions), Scorecard(reference)
        if absent := [label for label in detector.classes if label not in reference.classes]:
            log.warning("The scored clips have no %s, so the means over classes leave that out.", some(absent))
        if missing := missing_libraries():
            log.warning("Without %s there is only the exact PSDS. `evaluate.py` gives the rest later.", some(missing))
        else:
            card.add_thresholded(scores, detector.post_processing.threshold)
        card.add_exact_psds(scores)
        return cls(detector, scores, card)

    @property
    def metrics(self) -> dict[str, float]:
        return self.card.metrics | {"parameters": self.detector.parameter_count}

    def save(self, folder: Path, clips: ClipSet | None) -> None:
        """`metrics.json` comes last, and marks the folder as finished. Spectrograms need the `clips`."""
        plots.save(plots.psd_roc(self.card.curves), folder / "plots" / "psd_roc.png")
        if clips is not None:
            self._save_examples(folder / "plots", clips)
        write_json(folder / "per_class.json", self.card.per_class)
        write_json(folder / "metrics.json", self.metrics)

    def _save_examples(self, folder: Path, clips: ClipSet) -> None:
        """The first clips that have events, however well they were detected."""
        features = self.detector.network.settings.features
        detections = self.scores.detect(self.detector.post_processing.threshold)
        with_events = [index for index, clip in enumerate(clips.clips) if clip.events]
        for number, index in enumerate(with_events[:EXAMPLE_CLIPS], 1):
            name, seconds = clips.clips[index].name, min(clips.seconds[index], features.clip_seconds)
            mels = clips[[index]].mels[0, :, : frames_covering(seconds, features.hop_seconds)]
            levels = decibels(mels, features.db_range).numpy()
            figure = plots.clip_events(name, levels, seconds, self.card.reference.events[name], detections[name])
            plots.save(figure, folder / f"example_{number}.png")
