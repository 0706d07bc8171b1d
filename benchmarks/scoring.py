"""Scoring, tuning and resampling, once the kernels are compiled: from scores in memory, and through the command."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from importlib.util import find_spec
from itertools import product
from pathlib import Path

import numpy as np

from benchmarks.cases import long_system, many_events, plausible_system, sed_scores_eval_inputs, sed_scores_eval_psds
from benchmarks.measure import Row, median_seconds, run_cli
from benchmarks.oracles import psds_eval_f1, psds_eval_psds, sed_eval_scores
from mtl_sed.io.annotations import write_durations, write_events
from mtl_sed.reporting.bootstrap import Scored, drawn_scores
from mtl_sed.scoring.predictions import Predictions
from mtl_sed.scoring.psds import SCENARIOS, THRESHOLDS
from mtl_sed.scoring.reference import Reference
from mtl_sed.scoring.score_files import write_score_files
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
    yield from _published_metrics()
    yield from _commands(scratch)


def _published_metrics() -> Iterator[Row]:
    """At the size of DESED's validation set, beside psds_eval and sed_eval."""
    scores, reference = plausible_system(1168)
    card, points, found = Scorecard(reference), [*map(scores.detect, THRESHOLDS)], scores.detect(0.5)

    def their_psds() -> object:
        return [psds_eval_psds(points, reference, scenario) for scenario in SCENARIOS.values()]

    def their_f1() -> object:
        return psds_eval_f1(found, reference), [sed_eval_scores(k, found, reference) for k in ("collar", "segment")]

    for measure, ours, theirs in (
        ("PSDS at 50 thresholds", partial(card.add_psds, points), their_psds),
        ("collar, segment and intersection F1", partial(card.add_f1_scores, found), their_f1),
    ):
        baseline = 1000 * median_seconds(theirs, 3) if find_spec("psds_eval") and find_spec("sed_eval") else None
        yield Row(f"{measure}, 1,168 clips", "ms", 1000 * median_seconds(ours, 5), baseline)


def _commands(scratch: Path) -> Iterator[Row]:
    """`mtl-sed score` from start to end. The reference is as large as the detections."""

    def score(measure: str, reference: Reference, option: str, output: Path) -> Row:
        write_events(scratch / "reference.tsv", reference.events)
        write_durations(scratch / "durations.tsv", reference.durations)
        finished = run_cli("score", "--reference", scratch / "reference.tsv", option, output)
        return Row(f"score {option}, {measure}", "s", finished.seconds, gigabytes=(finished.gigabytes,))

    for measure, sizes in (
        ("20,000 events in one file", (20_000, 1)),
        ("500,000 rows in 125,000 clips", (500_000, 125_000)),
        ("500,000 rows of 1,000 classes in one file", (500_000, 1, 1000)),
    ):
        reference, found = many_events(*sizes)
        write_events(scratch / "found.tsv", found)
        yield score(measure, reference, "--detections", scratch / "found.tsv")
    scores, reference = long_system(20_000)
    for threshold in THRESHOLDS:
        write_events(scratch / f"thresholds/{threshold}.tsv", scores.detect(threshold))
    yield score("50 thresholds, 20,000 events in one file", reference, "--detections", scratch / "thresholds")
    write_score_files(scores, scratch / "scores")
    yield score("20,000 events in 2.8 hours", reference, "--scores", scratch / "scores")


def _system(clips: int) -> Scored:
    scores, reference = plausible_system(clips)
    predictions = Predictions(scores.clips, {"events": scores.classes}, {"events": np.ones((clips, 10))}, scores)
    reference = replace(reference, recordings={clip: clip for clip in scores.clips})
    return Scored(predictions, reference, TUNING.untuned(scores.classes))
