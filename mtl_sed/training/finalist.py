"""The network that validation has chosen, both as a tuned detector and with its auxiliary branches."""

import logging
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from mtl_sed.core.batch import Batch
from mtl_sed.core.labels import Event
from mtl_sed.data.clip_set import ClipSet
from mtl_sed.data.module import CorpusDataModule
from mtl_sed.datasets.corpus import Source
from mtl_sed.detection.detector import Detector
from mtl_sed.nn.network import Network
from mtl_sed.reporting.results import predict_files
from mtl_sed.scoring.reference import Evaluation
from mtl_sed.scoring.selection import SelectionSettings
from mtl_sed.scoring.tuning import TuningSettings
from mtl_sed.training.recipe import MAIN_TASKS
from mtl_sed.training.scoring_pass import ScoringPass

log = logging.getLogger(__name__)


class ClipPrediction(NamedTuple):
    events: tuple[Event, ...]
    frame_scores: np.ndarray | None  # (frames, classes), as they are thresholded
    clip_scores: dict[str, np.ndarray]  # of each task that the detector keeps, (classes,)


@dataclass(frozen=True)
class Finalist:
    network: Network  # with every branch
    detector: Detector
    validation: Evaluation | None = None

    @classmethod
    def tuned(cls, network: Network, settings: TuningSettings, aim: SelectionSettings, data: CorpusDataModule) -> Self:
        kept = network.keeping(network.kept_tasks)
        post, channel = settings.untuned(kept.classes.get("events", ())), data.validation_source.clips[0].channel
        untuned = cls(network, Detector(kept, post, data.encoder, channel))
        validation = untuned.evaluate(data.validation_source, data.validation)
        found = validation.predictions, validation.reference
        post_processing = aim.with_decoding(settings.tuned(*found), *found)
        if post_processing.boxes:
            log.info("Post-processing: %s.", post_processing.method)
        return cls(network, untuned.detector.with_post_processing(post_processing), validation)

    @property
    def _counted(self) -> list[str]:
        """The tasks that have no metrics of their own."""
        return [task for task in self.network.tasks if task not in MAIN_TASKS]

    def scoring_pass(self, clips: ClipSet) -> ScoringPass:
        return ScoringPass(self.network, clips, list(self.detector.network.tasks), self._counted)

    def evaluate(self, source: Source, clips: ClipSet) -> Evaluation:
        """Score a source. If it has whole files, its `clips` serve only to score the auxiliary tasks."""
        needs_clips = self._counted or not source.files
        return self.completed(source, self.scoring_pass(clips).over_all_clips() if needs_clips else None)

    def completed(self, source: Source, done: ScoringPass | None) -> Evaluation:
        """Build the evaluation. A user's files are detected whole; a published corpus takes its scores from `done`."""
        found = done.predictions() if done and not source.files else predict_files(self.detector, source.files)
        return Evaluation(*found, done.task_scores() if done else {})

    def predict(self, batch: Batch, clips: ClipSet) -> dict[str, ClipPrediction]:
        durations = {clips.clips[index].name: float(clips.seconds[index]) for index in batch.indices.tolist()}
        predictions, post = self.detector.predict([batch], durations), self.detector.post_processing
        scores = post(predictions) if predictions.frame_scores else None
        events = post.events(predictions, scores) if scores else {}
        return {
            name: ClipPrediction(
                tuple(events.get(name, ())),
                scores.values[:, scores.frames_of(row)].T if scores else None,
                {task: values[row] for task, values in predictions.clip_scores.items()},
            )
            for row, name in enumerate(durations)
        }
