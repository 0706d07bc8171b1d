"""Scoring, tuning and resampling, from scores in memory, once the kernels are compiled."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from importlib.util import find_spec
from itertools import product
from pathlib import Path

import numpy as np

from benchmarks.cases import plausible_system, sed_scores_eval_inputs, sed_scores_eval_psds
from benchmarks.measure import Row, median_seconds
from mtl_sed.reporting.bootstrap import Scored, drawn_scores
from mtl_sed.scoring.predictions import Predictions
from mtl_sed.scoring.scorecard import Scorecard
from mtl_sed.scoring.tuning import TuningSettings

TUNING = TuningSettings(median_frames=7, search_up_to=51, silence_absent=True, threshold=0.5)


def scoring(scratch: Path) -> Iterator[Row]:
    for clips in (100, 1168):
        predictions, reference, _ = _system(clips)
        score, theirs = partial(Scorecard(reference).add_exact_psds, predictions.frames), None
        if find_spec("sed_scores_eval"):
            inputs = sed_scores_eval_inputs(predictions.frames, reference)
            theirs = median_seconds(partial(sed_scores_eval_psds, *inputs), 3)
        yield Row(f"exact PSDS, {clips:,} clips", "ms", 1000 * median_seconds(score, 5), theirs and 1000 * theirs)
    for clips, method in product((250, 2500), ("median", "best")):
        search = partial(TUNING.model_copy(update={"method": method}).tuned, *_system(clips)[:2])
        yield Row(f"post-processing search, {method}, {clips:,} clips", "s", median_seconds(search, 3))
    for clips in (100, 1168):
        yield Row(
            f"bootstrap of one run, {clips:,} clips", "s", median_seconds(partial(drawn_scores, [_system(clips)]), 3)
        )


def _system(clips: int) -> Scored:
    scores, reference = plausible_system(clips)
    predictions = Predictions(scores.clips, {"events": scores.classes}, {"events": np.ones((clips, 10))}, scores)
    reference = replace(reference, recordings={clip: clip for clip in scores.clips})
    return Scored(predictions, reference, TUNING.untuned(scores.classes))
