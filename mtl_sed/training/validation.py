"""Choosing the student or teacher with the highest score at any validation."""

import logging
from dataclasses import dataclass
from typing import Any

from torch import Tensor

from mtl_sed import ranks
from mtl_sed.data.clip_set import ClipSet
from mtl_sed.detector import score_clips
from mtl_sed.nn.network import Network
from mtl_sed.scoring.postprocessing import PostProcessing
from mtl_sed.scoring.predictions import ClipOutput, Predictions
from mtl_sed.scoring.reference import Reference
from mtl_sed.scoring.selection import SelectionSettings
from mtl_sed.training.system import MultiTaskSystem

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Choice:
    score: float
    network: str
    step: int
    weights: dict[str, Tensor]


class Selection:
    def __init__(
        self, settings: SelectionSettings, clips: ClipSet, reference: Reference, post_processing: PostProcessing
    ) -> None:
        self.settings = settings
        self.clips = clips
        self.reference = reference
        self.post_processing = post_processing
        self.best: Choice | None = None
        self.validated_step = -1

    def validate(self, system: MultiTaskSystem) -> dict[str, float]:
        """Each candidate's scores, under the names that they are logged by."""
        networks = {"student": system.student, "teacher": system.teacher}
        candidates = {name: net for name in self.settings.networks if (net := networks[name])}
        logged: dict[str, float] = {}
        summary = []
        for name, network in (candidates or {"student": system.student}).items():
            scores = self._scores(network)
            logged |= {f"validation/{name}/{key}": value for key, value in scores.items()}
            summary.append(f"{name} " + " + ".join(f"{value:.3f}" for value in scores.values()))
            score = sum(scores.values())
            rank = self.settings.rank
            if self.best is None or rank(score, system.step) > rank(self.best.score, self.best.step):
                weights = {key: tensor.to("cpu", copy=True) for key, tensor in network.state_dict().items()}
                self.best = Choice(score, name, system.step, weights)
        self.validated_step = system.step
        log.info("Step %d, validation %s: %s", system.step, " + ".join(scores), ", ".join(summary))
        return logged

    def _scores(self, network: Network) -> dict[str, float]:
        """Ranks take whole batches in turn, so each clip is scored once, beside the same clips for any number."""
        network.eval()
        batches = self.clips.in_order(ranks.own())
        share = [score_clips(network, batch.mels, batch.audible, [network.main_task]) for batch in batches]
        network.train()
        outputs: list[ClipOutput] = [clip for batch in ranks.collected(share) for clip in batch]
        predictions = Predictions.of(outputs, self.reference.durations, network.classes, network.settings.frame_seconds)
        return ranks.on_first(lambda: self.settings.scores(predictions, self.reference, self.post_processing))

    def state_dict(self) -> dict[str, Any]:
        return {"best": self.best and vars(self.best), "validated_step": self.validated_step}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.best = state_dict["best"] and Choice(**state_dict["best"])
        self.validated_step = state_dict["validated_step"]
