from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.cases import long_system, plausible_system, sed_scores_eval_inputs, sed_scores_eval_psds
from mtl_sed.core.labels import Event, clip_name
from mtl_sed.io.annotations import read_durations, read_events
from mtl_sed.scoring.frame_scores import FrameScores
from mtl_sed.scoring.reference import Reference
from mtl_sed.scoring.resampled import resampled_psds
from mtl_sed.scoring.score_files import read_score_files
from mtl_sed.scoring.scorecard import Scorecard
from tests.factories import DESED_DATA, needs_desed_tables


def exact(scores, reference):
    card = Scorecard(reference)
    card.add_exact_psds(scores)
    return card


def assert_equals_sed_scores_eval(scores, reference):
    pytest.importorskip("sed_scores_eval")
    card = exact(scores, reference)
    for name, (overall, per_class) in sed_scores_eval_psds(*sed_scores_eval_inputs(scores, reference)).items():
        assert card.overall[f"{name}_exact"] == pytest.approx(overall, abs=1e-9)
        assert card.per_class[f"{name}_exact"] == pytest.approx(per_class, abs=1e-9)
    return card


@needs_desed_tables
def test_a_real_system():
    folder = DESED_DATA / "frame_scores"
    events = {clip_name(file): found for file, found in read_events(folder / "ground_truth.tsv").items()}
    durations = {clip_name(file): seconds for file, seconds in read_durations(folder / "audio_durations.tsv").items()}
    assert_equals_sed_scores_eval(read_score_files(folder / "scores"), Reference.of(events, events, durations))


@pytest.mark.slow
@pytest.mark.parametrize(("clips", "classes", "decimals"), [(150, 10, 15), (150, 4, 1), (60, 2, 2)])
def test_generated_systems_with_and_without_ties(clips, classes, decimals):
    scores, reference = plausible_system(clips, classes, seed=decimals)
    card = assert_equals_sed_scores_eval(replace(scores, values=scores.values.round(decimals)), reference)
    assert all(0.1 < value < 0.99 for value in card.overall.values())


@given(st.integers(0, 2**32), st.integers(2, 6))
def test_arbitrary_scores_on_uneven_frames_with_events_on_the_criteria(seed, levels):
    """Whole-number times land exactly on the 10%, 30% and 70% limits; long clips keep false positives in range."""
    rng, classes = np.random.default_rng(seed), ["a", "b", "c"]
    clips, events, durations = {}, {}, {}
    for name in "uvwx":
        edges = np.cumsum([0, *rng.integers(1, 4, rng.integers(1, 25))]) * 10.0
        clips[name], durations[name] = (edges, rng.integers(levels, size=(len(edges) - 1, 3)) - 1.0), edges[-1]
        times = [np.sort(rng.choice(40, 2 * rng.integers(name == "u", 3), replace=False)) * 10.0 for _ in classes]
        events[name] = tuple(Event(c, *span) for c, t in zip(classes, times, strict=True) for span in t.reshape(-1, 2))
    assert_equals_sed_scores_eval(FrameScores.join(classes, clips), Reference.of(events, events, durations))


def test_a_single_class_by_hand():
    """Two events in six minutes. The second scores under one false positive, which is 10 an hour."""
    scores = FrameScores.join(["a"], {"x": (np.arange(7) * 60.0, np.array([[0.9, 0, 0.8, 0, 0.7, 0]]).T)})
    reference = Reference.of({"x": (Event("a", 0, 60), Event("a", 240, 300))}, ["x"], {"x": 360})
    assert exact(scores, reference).overall["psds1_exact"] == pytest.approx(0.1 * 0.5 + 0.9 * 1)


def test_fixed_thresholds_agree_when_they_separate_all_scores():
    scores, reference = plausible_system(60, 3)
    scores = replace(scores, values=scores.values.round(1))
    card = exact(scores, reference)
    card.add_psds([scores.detect(level) for level in np.arange(-0.05, 1, 0.1)])
    assert card.overall["psds1"] == pytest.approx(card.overall["psds1_exact"], abs=1e-6)
    assert card.overall["psds2"] == pytest.approx(card.overall["psds2_exact"], abs=1e-6)


@pytest.mark.slow
@given(st.integers(0, 2**32), st.sampled_from([0, 0.02, 1]))
def test_deeply_nested_detections_over_many_events_score_as_each_threshold_alone_does(seed, noise):
    """Scores that rise or fall through a recording give detections that span many events, and end inside others."""
    rng, classes, edges = np.random.default_rng(seed), ["a", "b", "c"], np.arange(61) * 30.0
    values = np.linspace(*rng.random((2, 3)), 60) + noise * rng.random((60, 3))
    times = [np.sort(rng.uniform(0, 1800, 2 * rng.integers(1, 40))).reshape(-1, 2) for _ in classes]
    events = {"x": tuple(Event(c, *span) for c, spans in zip(classes, times, strict=True) for span in spans)}
    scores = FrameScores.join(classes, {"x": (edges, values)})
    card = exact(scores, Reference.of(events, events, {"x": 1800}))
    card.add_psds(scores.detect(levels[:, None]) for levels in np.sort(values, 0) - 1e-12)
    assert card.overall["psds1"] == pytest.approx(card.overall["psds1_exact"], abs=1e-9)
    assert card.overall["psds2"] == pytest.approx(card.overall["psds2_exact"], abs=1e-9)


@pytest.mark.slow
def test_a_long_recording():
    card = assert_equals_sed_scores_eval(*long_system(150, 7))
    assert card.overall["psds2_exact"] > 0.05


def test_draws_score_the_same_in_batches_of_any_size(monkeypatch):
    scores, reference = plausible_system(30, 3)
    weights = np.random.default_rng(0).integers(3, size=(30, 70)).astype(float)
    together = resampled_psds(scores, reference, weights)
    monkeypatch.setattr("mtl_sed.scoring.resampled.POINTS_AT_ONCE", 1)
    for name, values in resampled_psds(scores, reference, weights).items():
        assert values == pytest.approx(together[name], abs=1e-9) and values.std() > 0.01
