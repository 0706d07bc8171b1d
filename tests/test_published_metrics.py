"""The package's own PSDS and F1 scores against those of psds_eval and sed_eval."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from benchmarks.cases import plausible_system
from benchmarks.oracles import psds_eval_f1, psds_eval_psds, sed_eval_scores
from mtl_sed.core.labels import Event
from mtl_sed.scoring.psds import SCENARIOS, THRESHOLDS
from mtl_sed.scoring.reference import Reference
from mtl_sed.scoring.scorecard import Scorecard

SEEDS = st.integers(0, 2**32)
# Times on a coarse grid land right on the criteria and collars, where the last bit of a float decides.
STEPS = st.sampled_from([0.02, 0.05, 0.1, 0.3, 1.0])


def drawn_events(rng, classes, step, clips="xyz"):
    """Each track is cut at random into stretches, some of which are events. Neighbours may touch."""
    events = {clip: [] for clip in clips}
    for clip in clips:
        for label in classes:
            lengths = rng.integers(1, rng.choice([3, 8, 30]), 25)
            edges = [step * edge for edge in lengths.cumsum().tolist() if edge < 60]
            chosen = np.flatnonzero(rng.random(max(len(edges) - 1, 0)) < rng.choice([0, 0.2, 0.5, 0.9]))
            events[clip] += [Event(label, edges[index], edges[index + 1]) for index in chosen]
    return events


def drawn_reference(rng, classes, step):
    events = drawn_events(rng, classes, step) | {"long": [Event(label, 0, 900) for label in classes]}
    # Some detections start after their clip's end. The long clip keeps false positives under 100 an hour.
    return Reference.of(events, events, dict.fromkeys(events, 50 * step) | {"long": 1500})


def f1_scores(detections, reference):
    card = Scorecard(reference)
    card.add_f1_scores(detections)
    return card


@given(SEEDS, STEPS, st.sampled_from(["collar", "segment"]))
def test_collar_and_segment_scores_are_sed_evals(seed, step, kind):
    pytest.importorskip("sed_eval")
    rng = np.random.default_rng(seed)
    truth = drawn_events(rng, "ab", step) | {"missed": [Event("a", 0, 1)]}
    reference, found = Reference.of(truth, truth, {}), drawn_events(rng, "abc", step)
    card, (per_class, f1, error_rate) = f1_scores(found, reference), sed_eval_scores(kind, found, reference)
    assert card.per_class[f"{kind}_f1"] == pytest.approx(per_class, abs=1e-12)
    assert card.overall[f"{kind}_f1_micro"] == pytest.approx(f1, abs=1e-12)
    assert kind == "collar" or card.overall["segment_er"] == pytest.approx(error_rate, abs=1e-12)


@settings(max_examples=25)
@given(SEEDS, STEPS)
def test_intersection_f1_is_psds_evals(seed, step):
    pytest.importorskip("psds_eval")
    rng = np.random.default_rng(seed)
    reference, found = drawn_reference(rng, "abc", step), drawn_events(rng, "abcd", step)
    expected = psds_eval_f1(found, reference)
    assert f1_scores(found, reference).per_class["intersection_f1"] == pytest.approx(expected, abs=1e-12)


@settings(max_examples=12)
@given(SEEDS, STEPS, st.sampled_from(["a", "ab", "abc"]))
@pytest.mark.slow
def test_psds_is_psds_evals(seed, step, classes):
    pytest.importorskip("psds_eval")
    rng = np.random.default_rng(seed)
    reference = drawn_reference(rng, classes, step)
    points = [drawn_events(rng, classes + "z", step) | {"long": reference.events["long"]} for _ in range(3)]
    card = Scorecard(reference)
    card.add_psds(points)
    expected = {name: psds_eval_psds(points, reference, scenario) for name, scenario in SCENARIOS.items()}
    assert card.overall == pytest.approx(expected, abs=1e-12)


def test_frame_scores_give_the_psds_of_their_detections_in_batches_of_any_size(monkeypatch):
    scores, reference = plausible_system(40, 4)
    without_one = {clip: [e for e in events if e.label != "class_1"] for clip, events in reference.events.items()}
    direct, by_events = (Scorecard(Reference.of(without_one, without_one, reference.durations)) for _ in range(2))
    direct.add_thresholded(scores, scores.detect(0.5))
    monkeypatch.setattr("mtl_sed.scoring.intersection.PAIRS_AT_ONCE", 7)
    by_events.add_psds(scores.detect(level) for level in THRESHOLDS)
    assert by_events.overall == pytest.approx({name: direct.overall[name] for name in SCENARIOS}, abs=1e-12)
    assert 0.1 < direct.overall["psds2"] < 0.99


def test_the_matching_is_the_largest_and_not_the_closest():
    """The first detection is the second event exactly, but only the first event leaves a partner for the other."""
    truth = {"x": (Event("a", 0, 0.1), Event("a", 0.15, 0.25))}
    found = {"x": [Event("a", 0.15, 0.25), Event("a", 0.3, 0.4)]}
    assert f1_scores(found, Reference.of(truth, truth, {})).overall["collar_f1_micro"] == 1


@pytest.mark.parametrize(("end", "tenths"), [(1.0, [(0, 1), (2, 5), (6, 7)]), (1.4, [(0, 1), (2, 4), (8, 12)])])
def test_a_detection_that_lies_exactly_half_on_events_is_rounded_as_in_psds_eval(end, tenths):
    """A plain sum and a correctly rounded sum of the three shares would both decide the other way."""
    pytest.importorskip("psds_eval")
    truth = {"x": tuple(Event("a", onset / 10, offset / 10) for onset, offset in tenths)}
    reference, found = Reference.of(truth, truth, {}), {"x": [Event("a", 0, end)]}
    assert f1_scores(found, reference).per_class["intersection_f1"] == psds_eval_f1(found, reference)
