"""The validation score by which an epoch, and the student or the teacher, is chosen."""

from typing import Annotated, Literal

from pydantic import Field, PositiveFloat

from mtl_sed.core.parts import unless_empty
from mtl_sed.core.settings import Settings
from mtl_sed.scoring.event_tuning import with_paths, with_tuned_paths
from mtl_sed.scoring.postprocessing import PostProcessing
from mtl_sed.scoring.predictions import Predictions
from mtl_sed.scoring.reference import Reference
from mtl_sed.scoring.scorecard import Scorecard
from mtl_sed.scoring.tuning import with_tuned_thresholds

TASK_OF_METRIC = dict.fromkeys(("psds", "frame_f1", "event_f1"), "events") | {
    "tag_f1_macro": "tags",
    "scene_f1": "scene",
}
TERMS_OF_METRIC = {metric: (metric,) for metric in TASK_OF_METRIC} | {"psds": ("psds1_exact", "psds2_exact")}
# PSDS is the classes' mean minus their deviation, so a few rare classes keep it near 0, where its changes are noise.
LOWEST_TELLING_PSDS = 0.1


class SelectionSettings(Settings):
    metric: Literal["psds", "frame_f1", "event_f1", "tag_f1_macro", "scene_f1"]
    networks: Annotated[tuple[Literal["student", "teacher"], ...], Field(min_length=1)]
    collar: PositiveFloat | None = unless_empty(lambda: None)  # seconds, for event F1; None fits it to the events

    def rank(self, score: float, step: int) -> tuple[float, int, float]:
        """Return a key to maximise. Where scores are equal or too low to mean anything, the latest step wins."""
        return score * (self.metric != "psds" or score >= LOWEST_TELLING_PSDS), step, score

    def scores(self, predictions: Predictions, reference: Reference, post: PostProcessing) -> dict[str, float]:
        """Return the validation metrics whose sum is maximised."""
        card = Scorecard(reference)
        if self.metric == "psds":
            card.add_exact_psds(post(predictions))
        elif self.metric == "frame_f1":
            card.add_frame_counts(post(predictions).detect(post.threshold))
        elif self.metric == "event_f1":
            post = with_paths(post, predictions, reference, self.collar)
            card.add_event_f1(post.events(predictions), post.collar or 0)
        elif self.metric == "tag_f1_macro":
            card.add_tags(predictions, "tags", post.threshold)
        else:
            card.add_scenes(predictions)
        return {term: card.overall[term] for term in TERMS_OF_METRIC[self.metric]}

    def with_decoding(self, post: PostProcessing, predictions: Predictions, reference: Reference) -> PostProcessing:
        """Tune the decoding on validation: paths if the metric is event F1 or there are boundaries, else thresholds."""
        if self.metric == "event_f1" or predictions.boundaries is not None:
            return with_tuned_paths(post, predictions, reference, self.collar)
        return with_tuned_thresholds(post, predictions, reference)
