"""The validation score by which an epoch, and the student or the teacher, is chosen."""

from typing import Annotated, Literal

from pydantic import Field

from mtl_sed.core.settings import Settings
from mtl_sed.scoring.postprocessing import PostProcessing
from mtl_sed.scoring.predictions import Predictions
from mtl_sed.scoring.reference import Reference
from mtl_sed.scoring.scorecard import Scorecard

TASK_OF_METRIC = {"psds": "events", "frame_f1": "events", "tag_f1_macro": "tags", "scene_f1": "scene"}
TERMS_OF_METRIC = {metric: (metric,) for metric in TASK_OF_METRIC} | {"psds": ("psds1_exact", "psds2_exact")}
# PSDS is the classes' mean less their deviation, so a few rare classes keep it near 0, where its changes are noise.
LOWEST_TELLING_PSDS = 0.1


class SelectionSettings(Settings):
    metric: Literal["psds", "frame_f1", "tag_f1_macro", "scene_f1"]
    networks: Annotated[tuple[Literal["student", "teacher"], ...], Field(min_length=1)]

    def rank(self, score: float, step: int) -> tuple[float, int, float]:
        """The highest is chosen. Among scores that are equal or too low to tell, the latest network has learnt most."""
        return score * (self.metric != "psds" or score >= LOWEST_TELLING_PSDS), step, score

    def scores(self, predictions: Predictions, reference: Reference, post: PostProcessing) -> dict[str, float]:
        """The metrics whose sum is to be highest."""
        card = Scorecard(reference)
        if self.metric == "psds":
            card.add_exact_psds(post(predictions))
        elif self.metric == "frame_f1":
            card.add_frame_counts(post(predictions).detect(post.threshold))
        elif self.metric == "tag_f1_macro":
            card.add_tags(predictions, "tags", post.threshold)
        else:
            card.add_scenes(predictions)
        return {term: card.overall[term] for term in TERMS_OF_METRIC[self.metric]}
