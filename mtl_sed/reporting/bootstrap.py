"""The bootstrap: a run's scores on test sets that are drawn at random from the recordings of its own test set."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from mtl_sed.scoring.collars import count_matches
from mtl_sed.scoring.counts import FRAME_SECONDS, SEGMENT_SECONDS, Counts, count_segments
from mtl_sed.scoring.frame_scores import Detections
from mtl_sed.scoring.postprocessing import Method, PostProcessing
from mtl_sed.scoring.predictions import Predictions
from mtl_sed.scoring.reference import Reference
from mtl_sed.scoring.resampled import resampled_counts, resampled_psds

DRAWS = 1000
NAMES = {  # for each unit that is counted, the metric names of its micro F1, macro F1 and error rate
    "frame": ("frame_f1", None, "frame_er"),
    "segment": ("segment_f1_micro", "segment_f1_macro", "segment_er"),
    "collar": ("collar_f1_micro", "collar_f1_macro", None),
    "event": ("event_f1", "event_f1_macro", None),
    "scene": ("scene_f1", "scene_f1_macro", None),
    "tags": ("tag_f1_micro", "tag_f1_macro", None),
}
PSDS = ("psds1_exact", "psds2_exact", "psds_sum")
METRICS = (*PSDS, *(name for names in NAMES.values() for name in names if name))


class Scored(NamedTuple):
    """The test predictions of one run, which is one fold of one seed."""

    predictions: Predictions
    reference: Reference
    post_processing: PostProcessing

    def using(self, method: Method) -> "Scored":
        return self._replace(post_processing=self.post_processing.using(method))


def drawn_scores(
    folds: Sequence[Scored], collar: float | None = None, wanted: Collection[str] = METRICS
) -> dict[str, np.ndarray]:
    """Return each metric on the test set and then on each draw, (1 + DRAWS,). The same recordings get the same draws.

    Event F1 needs a `collar`, in seconds. Counts that no `wanted` metric needs are skipped.
    """
    counters: dict[str, Callable[[Detections, Reference], Counts]] = {
        "frame": partial(count_segments, seconds=FRAME_SECONDS),
        "segment": partial(count_segments, seconds=SEGMENT_SECONDS, tolerance=0),
        "collar": count_matches,
        **({"event": partial(count_matches, collar=collar)} if collar else {}),
    }
    units = [unit for unit in counters if any(name in wanted for name in NAMES[unit])]
    times = _draw_recordings(name for fold in folds for name in fold.reference.recordings.values())
    weights = np.array([times[fold.reference.recordings[clip]] for fold in folds for clip in fold.predictions.clips])
    by_clip: dict[str, list[Counts]] = defaultdict(list)
    metrics: dict[str, np.ndarray] = {}
    for predictions, reference, post in folds:
        if "events" in predictions.classes:
            scores = post(predictions)
            found = post.scored_events(predictions, scores, reference)
            for alone in (replace(reference, events={clip: reference.events[clip]}) for clip in scores.clips):
                for unit in units:
                    by_clip[unit].append(counters[unit](found, alone))
            if len(folds) == 1 and any(name in wanted for name in PSDS):
                metrics |= resampled_psds(scores, reference, weights)
                metrics["psds_sum"] = metrics["psds1_exact"] + metrics["psds2_exact"]
        for task in predictions.classes.keys() & {"scene", "tags"}:
            chosen, true = reference.chosen(task, predictions, post.threshold), reference.present(task, predictions)
            rows = zip(chosen[:, None], true[:, None], strict=True)
            by_clip[task] += [Counts.of(*row, predictions.classes[task]) for row in rows]
    for unit, counts in by_clip.items():
        figures = zip(NAMES[unit], resampled_counts(counts, weights), strict=True)
        metrics |= {name: values for name, values in figures if name}
    return metrics


def _draw_recordings(recordings: Iterable[str]) -> Mapping[str, np.ndarray]:
    names = sorted(set(recordings))
    drawn = np.random.default_rng(0).multinomial(len(names), np.full(len(names), 1 / len(names)), DRAWS)
    return dict(zip(names, np.vstack([np.ones(len(names)), drawn]).T, strict=True))
