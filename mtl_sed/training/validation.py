"""Choosing the student or teacher with the highest score at any validation."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from torch import Tensor

from mtl_sed.core.errors import UserError
from mtl_sed.data.clip_set import ClipSet
from mtl_sed.nn.network import Network
from mtl_sed.scoring.postprocessing import PostProcessing
from mtl_sed.scoring.selection import SelectionSettings
from mtl_sed.training.scoring_pass import ScoringPass

log = logging.getLogger(__name__)

AUXILIARY_BATCHES = 10  # A sample is enough to show that a task learns. Scoring all clips would double the time.


@dataclass(frozen=True)
class Choice:
    score: float
    network: str
    step: int
    weights: dict[str, Tensor]


class Selection:
    def __init__(self, settings: SelectionSettings, post_processing: PostProcessing) -> None:
        self.settings = settings
        self.post_processing = post_processing
        self.best: Choice | None = None
        self.validated_step = -1
        self.validated_on: str | None = None  # the digest of the clips, which checkpoints before format 3 lack

    def is_current(self, step: int, clips: ClipSet) -> bool:
        return self.validated_step == step and self.validated_on in (None, clips.digest)

    def passes(self, student: Network, teacher: Network | None, clips: ClipSet) -> dict[str, ScoringPass]:
        """Return an empty scoring pass for each candidate network. The first also scores the auxiliary tasks."""
        networks = {"student": student, "teacher": teacher}
        candidates = {name: net for name in self.settings.networks if (net := networks[name])} or {"student": student}
        main, *auxiliary = student.tasks
        decoded = [main, *{"boundaries"}.intersection(auxiliary)]
        return {
            name: ScoringPass(network, clips, decoded, () if index else auxiliary, AUXILIARY_BATCHES)
            for index, (name, network) in enumerate(candidates.items())
        }

    def scores(self, passes: Mapping[str, ScoringPass]) -> dict[str, dict[str, float]]:
        """Return each candidate's metrics, whose sum is its score."""
        scores = {}
        for name, done in passes.items():
            predictions, reference = done.predictions()
            if not any(reference.tags.values()):
                raise UserError(f"the first {len(predictions.clips)} validation clips hold no event; validate on more")
            scores[name] = self.settings.scores(predictions, reference, self.post_processing)
        return scores

    def consider(
        self, passes: Mapping[str, ScoringPass], scores: Mapping[str, Mapping[str, float]], step: int
    ) -> dict[str, float]:
        """Keep the best weights so far, and return the values to log. `score` is that of the better candidate."""
        logged = {"score": max(sum(metrics.values()) for metrics in scores.values())}
        summary, rank = [], self.settings.rank
        for name, metrics in scores.items():
            done, score = passes[name], sum(metrics.values())
            if self.validated_on not in (None, done.clips.digest):  # Scores on other clips cannot be compared.
                self.best = None
            self.validated_step, self.validated_on = step, done.clips.digest
            if self.best is None or rank(score, step) > rank(self.best.score, self.best.step):
                weights = {key: tensor.to("cpu", copy=True) for key, tensor in done.network.state_dict().items()}
                self.best = Choice(score, name, step, weights)
            logged |= {f"{name}/{key}": value for key, value in {**metrics, **done.task_scores()}.items()}
            summary.append(f"{name} " + " + ".join(f"{value:.3f}" for value in metrics.values()))
        auxiliary = next(iter(passes.values())).task_scores()
        others = "".join(f"; {key} {value:.3f}" for key, value in auxiliary.items() if key.endswith("_f1"))
        log.info("Step %d, validation %s: %s%s", step, " + ".join(metrics), ", ".join(summary), others)
        return logged

    def state_dict(self) -> dict[str, Any]:
        best = self.best and vars(self.best)
        return {"best": best, "validated_step": self.validated_step, "validated_on": self.validated_on}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.best = state_dict["best"] and Choice(**state_dict["best"])
        self.validated_step, self.validated_on = state_dict["validated_step"], state_dict.get("validated_on")
