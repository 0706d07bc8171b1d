"""The difference between two settings, with an interval from a paired bootstrap over recordings and seeds."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri, stdtrit

from mtl_sed.scoring.collars import count_matches
from mtl_sed.scoring.counts import FRAME_SECONDS, Counts, count_segments
from mtl_sed.scoring.postprocessing import Method, PostProcessing
from mtl_sed.scoring.predictions import Predictions
from mtl_sed.scoring.reference import Reference
from mtl_sed.scoring.resampled import error_rate_of, f1_of, resampled_counts, resampled_psds

DRAWS = 1000
TAIL = 0.025


class Scored(NamedTuple):
    """One fold of one seed."""

    predictions: Predictions
    reference: Reference
    post_processing: PostProcessing

    def using(self, method: Method) -> "Scored":
        return self._replace(post_processing=self.post_processing.using(method))


class Difference(NamedTuple):
    value: float
    low: float
    high: float


def drawn_scores(folds: Sequence[Scored]) -> dict[str, np.ndarray]:
    """Each metric on the test set and then on each draw, (1 + DRAWS,). The same recordings get the same draws."""
    times = _draw_recordings(name for fold in folds for name in fold.reference.recordings.values())
    counts: dict[str, np.ndarray] = {}
    metrics: dict[str, np.ndarray] = {}
    for predictions, reference, post in folds:
        weights = np.array([times[reference.recordings[clip]] for clip in predictions.clips], float)
        by_clip = {}
        if "events" in predictions.classes:
            scores = post(predictions)
            found = post.scored_events(predictions, scores, reference)
            alone = [replace(reference, events={clip: reference.events[clip]}) for clip in scores.clips]
            by_clip["frame"] = [count_segments(found, each, FRAME_SECONDS) for each in alone]
            if len(folds) == 1 and post.collar:
                by_clip["event"] = [count_matches(found, each, post.collar) for each in alone]
            if len(folds) == 1:
                metrics |= resampled_psds(scores, reference, weights)
                metrics["psds_sum"] = metrics["psds1_exact"] + metrics["psds2_exact"]
        for task, unit in (("scene", "scene"), ("tags", "tag")):
            if task in predictions.classes:
                chosen, true = reference.chosen(task, predictions, post.threshold), reference.present(task, predictions)
                rows = zip(chosen[:, None], true[:, None], strict=True)
                by_clip[unit] = [Counts.of(*row, predictions.classes[task]) for row in rows]
        for unit, clips in by_clip.items():
            counts[unit] = counts.get(unit, 0) + resampled_counts(clips, weights)
    for unit, total in counts.items():
        metrics["tag_f1_micro" if unit == "tag" else f"{unit}_f1"] = f1_of(total)
        metrics |= {"frame_er": error_rate_of(total)} if unit == "frame" else {}
    return metrics


def _draw_recordings(recordings: Iterable[str]) -> Mapping[str, np.ndarray]:
    names = sorted(set(recordings))
    drawn = np.random.default_rng(0).multinomial(len(names), np.full(len(names), 1 / len(names)), DRAWS)
    return dict(zip(names, np.vstack([np.ones(len(names)), drawn]).T, strict=True))


def interval(differences: np.ndarray, largest: float = np.inf) -> Difference:
    """From each seed's difference on the test set and on each draw, (seeds, 1 + DRAWS).

    Resampling a few seeds understates their spread, so their part is widened to that of Student's interval. That
    can reach past the `largest` difference that the metric allows either way, and is then cut there.
    """
    seeds, observed, drawn = len(differences), differences[:, 0], differences[:, 1:].mean(0)
    if seeds > 1:
        widening = np.sqrt(seeds / (seeds - 1)) * stdtrit(seeds - 1, TAIL) / ndtri(TAIL)
        drawn_seeds = np.random.default_rng(1).choice(observed - observed.mean(), (seeds, len(drawn)))
        drawn = drawn + widening * drawn_seeds.mean(0)
    return Difference(float(observed.mean()), *np.quantile(drawn, [TAIL, 1 - TAIL]).clip(-largest, largest).tolist())
