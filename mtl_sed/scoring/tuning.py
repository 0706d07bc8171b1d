"""The search for the post-processing that does best on validation clips."""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import Literal

import numpy as np

from mtl_sed.core.settings import Probability, Settings
from mtl_sed.scoring.boxes import BoxFilter, CsebbFilter
from mtl_sed.scoring.exact import ExactScorer, class_curves, for_each_class
from mtl_sed.scoring.median import median_filter
from mtl_sed.scoring.postprocessing import FilterLength, Method, PostProcessing
from mtl_sed.scoring.predictions import Predictions
from mtl_sed.scoring.psds import overall_curve
from mtl_sed.scoring.reference import Reference

MethodChoice = Literal["median", "boxes", "csebbs", "best"]

THRESHOLDS_TRIED = [percent / 100 for percent in range(10, 95, 5)]
# In the order in which they win ties. A class with no validation events gets the first of each.
HALF_WINDOW_SECONDS = (0.25, 0.125, 0.5, 1.0)
JOIN_RATIOS = (5.0, 10.0, 3.0, 20.0, 2.0, 1.5)
CSEBB_HALF_WINDOW_SECONDS = (0.24, 0.16, 0.32)
CSEBB_LIMITS = ((2.0, None), (3.0, None), (1.5, None), (None, 0.2), (None, 0.3), (None, 0.15))  # ratio, difference


class TuningSettings(Settings):
    method: MethodChoice = "median"
    median_frames: FilterLength  # used while epochs are compared, and for any class that is not searched
    search_up_to: FilterLength | None
    silence_absent: bool
    threshold: Probability

    def untuned(self, classes: Sequence[str]) -> PostProcessing:
        lengths = dict.fromkeys(classes, self.median_frames)
        return PostProcessing(median_frames=lengths, silence_absent=self.silence_absent, threshold=self.threshold)

    def tuned(self, predictions: Predictions, reference: Reference) -> PostProcessing:
        """Give each class the filters that maximise the sum of its PSDS1 and PSDS2 areas."""
        post = self.untuned(predictions.classes.get("events", ()))
        if (frames := predictions.frame_scores) is None:
            return post
        scorer = ExactScorer(frames, reference)
        rows = dict(zip(frames.classes, post.silenced(predictions), strict=True))

        def search[Candidate](
            candidates: Sequence[Candidate], apply: Callable[[np.ndarray, Candidate], np.ndarray]
        ) -> dict[str, Candidate]:
            def best(label: str) -> Candidate:
                curves = (scorer.curves(label, apply(rows[label], candidate)) for candidate in candidates)
                areas = [sum(curve.area for curve in by_scenario.values()) for by_scenario in curves]
                return candidates[int(np.round(areas, 9).argmax())]

            return dict.fromkeys(rows, candidates[0]) | for_each_class(best, reference.classes)

        if self.search_up_to:
            # Ties go to the length that is closest to the usual one.
            lengths = {self.median_frames, *range(1, self.search_up_to + 1, 2)}
            in_order = sorted(lengths, key=lambda length: (abs(length - self.median_frames), length))
            medians = search(in_order, lambda row, length: median_filter(row, frames.bounds, length))
            post = post.model_copy(update={"median_frames": medians})
        if self.method == "median":
            return post
        filters = _box_filters(self.method, (frames.offsets - frames.onsets).max())
        post = post.model_copy(update={"boxes": search(filters, lambda row, box: box(row, frames.bounds))})
        methods: tuple[Method, ...] = ("median", "boxes") if self.method == "best" else (self.method,)
        return max(map(post.using, methods), key=lambda rival: _psds_sum(rival, predictions, reference))


def _box_filters(method: MethodChoice, frame_seconds: float) -> Sequence[BoxFilter | CsebbFilter]:
    lengths = CSEBB_HALF_WINDOW_SECONDS if method == "csebbs" else HALF_WINDOW_SECONDS
    halves = dict.fromkeys(max(1, round(seconds / frame_seconds)) for seconds in lengths)
    if method == "csebbs":
        return [
            CsebbFilter(half_window=half, merge_ratio=ratio, merge_difference=difference)
            for half in halves
            for ratio, difference in CSEBB_LIMITS
        ]
    return [BoxFilter(half_window=half, join_ratio=ratio) for half in halves for ratio in JOIN_RATIOS]


def _psds_sum(post: PostProcessing, predictions: Predictions, reference: Reference) -> float:
    return sum(overall_curve(curves.values()).area for curves in class_curves(post(predictions), reference).values())


def with_tuned_thresholds(post: PostProcessing, predictions: Predictions, reference: Reference) -> PostProcessing:
    """Give each class that occurs the threshold with its best frame F1, if the gain exceeds one event's worth.

    A published corpus is scored at `post.threshold`, as in the papers, so its detector keeps that threshold too.
    """
    if predictions.frame_scores is None:
        return post
    if not reference.whole_files:
        return post.model_copy(update={"tuned_thresholds": dict.fromkeys(reference.classes, post.threshold)})
    scores, counts = post(predictions), Counter(e.label for events in reference.events.values() for e in events)
    present, centres = np.zeros(scores.values.shape, bool), (scores.onsets + scores.offsets) / 2
    rows, known = dict(zip(scores.classes, present, strict=True)), np.ones_like(present)
    for index, clip in enumerate(scores.clips):
        frames = scores.frames_of(index)
        for label, onset, offset in reference.events[clip]:
            first, stop = centres[frames].searchsorted((onset, offset))
            rows[label][frames][first:stop] = True
        if gaps := reference.gaps.get(clip):
            for label, row in zip(scores.classes, known, strict=True):
                for first, stop in centres[frames].searchsorted(gaps[label]):
                    row[frames][first:stop] = False
    candidates = sorted({post.threshold, *THRESHOLDS_TRIED}, key=lambda tried: (abs(tried - post.threshold), tried))
    tuned = {}
    for label, values, truth, counted in zip(scores.classes, scores.values, present, known, strict=True):
        if truth.any():
            found = (values > np.array(candidates)[:, None]) & counted
            f1 = 2 * (found & truth).sum(1) / (found.sum(1) + truth.sum())
            tuned[label] = candidates[f1.argmax() if f1.max() - f1[0] > 1 / (counts[label] + 1) else 0]
    return post.model_copy(update={"tuned_thresholds": tuned})
