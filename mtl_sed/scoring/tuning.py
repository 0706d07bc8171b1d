"""The search for the post-processing that does best on validation clips."""

from collections.abc import Sequence

import numpy as np

from mtl_sed.scoring.exact import ExactScorer, for_each_class
from mtl_sed.scoring.median import median_filter
from mtl_sed.scoring.postprocessing import FilterLength, PostProcessing
from mtl_sed.scoring.predictions import Predictions
from mtl_sed.scoring.reference import Reference
from mtl_sed.settings import Probability, Settings

THRESHOLDS_TRIED = [percent / 100 for percent in range(10, 95, 5)]


class TuningSettings(Settings):
    median_frames: FilterLength  # while epochs are compared, and for any class that is not searched
    search_up_to: FilterLength | None
    silence_absent: bool
    threshold: Probability

    def untuned(self, classes: Sequence[str]) -> PostProcessing:
        lengths = dict.fromkeys(classes, self.median_frames)
        return PostProcessing(median_frames=lengths, silence_absent=self.silence_absent, threshold=self.threshold)

    def tuned(self, predictions: Predictions, reference: Reference) -> PostProcessing:
        """Give each class the filter with the largest sum of its areas in the two scenarios."""
        untuned = self.untuned(predictions.classes.get("events", ()))
        if self.search_up_to is None or (frames := predictions.frame_scores) is None:
            return untuned
        # Ties go to the length that is closest to the usual one.
        lengths = sorted(range(1, self.search_up_to + 1, 2), key=lambda length: abs(length - self.median_frames))
        scorer = ExactScorer(frames, reference)
        rows = dict(zip(frames.classes, untuned.silenced(predictions), strict=True))

        def best_length(label: str) -> int:
            curves = (scorer.curves(label, median_filter(rows[label], frames.bounds, length)) for length in lengths)
            areas = [sum(curve.area for curve in by_scenario.values()) for by_scenario in curves]
            return lengths[np.round(areas, 9).argmax()]

        found = for_each_class(best_length, reference.classes)
        return untuned.model_copy(update={"median_frames": untuned.median_frames | found})


def with_tuned_thresholds(post: PostProcessing, predictions: Predictions, reference: Reference) -> PostProcessing:
    """Give each class that occurs the threshold with its highest F1 on frames. PSDS does not depend on them."""
    if predictions.frame_scores is None:
        return post
    scores = post(predictions)
    present, centres = np.zeros(scores.values.shape, bool), (scores.onsets + scores.offsets) / 2
    for index, clip in enumerate(scores.clips):
        frames = scores.frames_of(index)
        for label, onset, offset in reference.events[clip]:
            present[scores.classes.index(label), frames] |= (onset <= centres[frames]) & (centres[frames] < offset)
    candidates = sorted(THRESHOLDS_TRIED, key=lambda threshold: abs(threshold - post.threshold))  # for ties
    tuned = {}
    for label, values, truth in zip(scores.classes, scores.values, present, strict=True):
        if truth.any():
            found = values > np.array(candidates)[:, None]
            tuned[label] = candidates[((found & truth).sum(1) / (found.sum(1) + truth.sum())).argmax()]
    return post.model_copy(update={"tuned_thresholds": tuned})
