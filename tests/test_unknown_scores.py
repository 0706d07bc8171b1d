"""Scoring where some stretches or classes are unknown, and the partial AUC."""

import json
from dataclasses import replace

import numpy as np
import pytest
from sklearn.metrics import roc_curve

from benchmarks.cases import plausible_system, sed_scores_eval_inputs
from mtl_sed.core.labels import Event, Unknown
from mtl_sed.io.annotations import write_durations, write_events
from mtl_sed.scoring.counts import count_segments
from mtl_sed.scoring.event_tuning import with_paths
from mtl_sed.scoring.frame_scores import FrameScores
from mtl_sed.scoring.partial_auc import partial_aucs
from mtl_sed.scoring.postprocessing import PostProcessing
from mtl_sed.scoring.predictions import ClipOutput, Predictions
from mtl_sed.scoring.reference import Reference
from mtl_sed.scoring.resampled import resampled_psds
from mtl_sed.scoring.scorecard import Scorecard
from mtl_sed.scoring.tuning import with_tuned_thresholds


def card_of(scores, reference):
    card, found = Scorecard(reference), scores.detect(0.5)
    card.add_thresholded(scores, found)
    card.add_exact_psds(scores)
    card.add_frame_counts(found)
    return card


def part_of(scores, reference, clips, classes):
    rows, parts = [scores.classes.index(label) for label in classes], {}
    for clip in clips:
        frames = scores.frames_of(scores.clips.index(clip))
        parts[clip] = np.append(0, scores.offsets[frames]), scores.values[rows, frames].T
    events = {clip: tuple(e for e in reference.events[clip] if e.label in classes) for clip in clips}
    return FrameScores.join(classes, parts), Reference.of(events, events, reference.durations)


@pytest.fixture
def patchy():
    """Scores on the standard thresholds' grid, with stretches that are unknown for one class or for all."""
    scores, reference = plausible_system(30, classes=3)
    rng, unknown = np.random.default_rng(0), {}
    for clip in scores.clips:
        times = np.sort(rng.uniform(0, 10, 5)).round(3).tolist()
        unknown[clip] = Unknown(*times[:2]), Unknown(*times[2:4], "class_1"), Unknown(times[4] + 3)
    return replace(scores, values=(scores.values.clip(0.02, 0.98) * 50).round() / 50), replace(
        reference, unknown=unknown
    )


def test_each_set_is_scored_as_if_it_were_alone():
    scores, reference = plausible_system(40, classes=4)
    parts = [part_of(scores, reference, scores.clips[n::2], scores.classes[2 * n : 2 * n + 2]) for n in (0, 1)]
    events = {clip: found for _, part in parts for clip, found in part.events.items()}
    unknown = {clip: (Unknown(excepted=frozenset(part.classes)),) for part, _ in parts for clip in part.clips}
    together = card_of(scores, replace(Reference.of(events, scores.clips, reference.durations), unknown=unknown))
    first, second = (card_of(*part).per_class for part in parts)
    for metric in first.keys() - {"frame_er"}:
        assert together.per_class[metric] == pytest.approx(first[metric] | second[metric]), metric
        assert max(first[metric].values()) > 0


def test_the_three_ways_to_a_psds_agree(patchy):
    scores, reference = patchy
    found, as_empty = card_of(*patchy).overall, card_of(scores, replace(reference, unknown={})).overall
    drawn = resampled_psds(scores, reference, np.ones((len(scores.clips), 1)))
    for name in ("psds1", "psds2"):
        assert found[name] == pytest.approx(found[f"{name}_exact"]) == drawn[f"{name}_exact"][0]
        assert abs(found[name] - as_empty[name]) > 1e-3


def test_unknown_segments_are_left_out(patchy):
    scores, reference = plausible_system(30, classes=3)[0], patchy[1]
    label, rows = "class_1", []
    for index, clip in enumerate(scores.clips):
        frames, events = scores.frames_of(index), [e for e in reference.events[clip] if e.label == label]
        for start in range(int(np.ceil(reference.durations[clip]))):
            present, unknown = (
                any(each.onset < start + 1 and each.offset > start for each in spans)
                for spans in (events, reference.unknown[clip])
            )
            inside = (scores.onsets[frames] < start + 1) & (scores.offsets[frames] > start)
            rows += [(present, scores.values[1, frames][inside].max())] * (present or not unknown)
    present, highest = map(np.array, zip(*rows, strict=True))
    counts = count_segments(scores.detect(0.5), reference, 1, tolerance=0)
    assert counts.hits[label] == (present & (highest > 0.5)).sum()
    assert counts.false_alarms[label] == (~present & (highest > 0.5)).sum() > 0
    false, found, _ = roc_curve(present, highest)
    expected = np.trapezoid(found, false.clip(max=0.1)) / 0.1
    assert partial_aucs(scores, reference)[label] == pytest.approx(expected, abs=1e-12)


def test_the_partial_auc_is_that_of_dcase_2024():
    oracle = pytest.importorskip("sed_scores_eval.segment_based")
    scores, reference = plausible_system(12, classes=3)
    scores = replace(scores, values=scores.values.round(2))  # with ties
    expected, _ = oracle.auroc(*sed_scores_eval_inputs(scores, reference), segment_length=1, max_fpr=0.1)
    (card := Scorecard(reference)).add_partial_auc(scores)
    assert card.per_class["segment_pauc"] | {"mean": card.overall["segment_mpauc"]} == pytest.approx(expected, abs=1e-9)


def test_the_partial_auc_of_very_long_frames_takes_no_memory():
    scores = FrameScores.join(["Dog"], {"a": (np.array([0, 1e10, 2e10, 4e10]), np.array([[0.9], [0.5], [0.1]]))})
    truth = {"a": (Event("Dog", 0, 1e10), Event("Dog", 3e10, 4e10))}
    assert partial_aucs(scores, Reference.of(truth, truth, {"a": 4e10})) == {"Dog": 0.5}


def test_thresholds_and_tags_take_no_unknown_sound_for_a_false_one():
    values = np.tile([0.3, 0.3, 0, 0], 10)[:, None]
    outputs = [
        ClipOutput(each, {"events": np.array([high])}) for each, high in ((values, 0.6), (values * 0 + 0.4, 0.9))
    ]
    predictions = Predictions.of(outputs, {"a": 40, "b": 40}, {"events": ("Dog",)}, 1.0)
    truth = {"a": tuple(Event("Dog", start, start + 2) for start in range(0, 40, 4)), "b": ()}
    reference = Reference(truth, truth, {}, {"a": {"Dog"}, "b": set()}, whole_files=True, unknown={"b": (Unknown(),)})
    (card := Scorecard(reference)).add_tags(predictions, "events", 0.5)
    assert card.overall == {"tag_f1_macro": 1, "tag_f1_micro": 1, "tag_map": 1}

    predictions.frames.values[0, :40] = np.where(np.arange(40) < 32, values[:, 0] * 3, values[:, 0])
    post = PostProcessing(median_frames={"Dog": 1}, silence_absent=False, threshold=0.5)
    assert with_tuned_thresholds(post, predictions, reference).tuned_thresholds == {"Dog": 0.25}
    assert with_tuned_thresholds(post, predictions, replace(reference, unknown={})).tuned_thresholds == {"Dog": 0.5}


@pytest.mark.parametrize(("labelled", "is_shared"), [({"Cat", "Dog"}, True), ({"Dog"}, False)])
def test_a_set_that_lacks_a_class_is_decoded_by_each_classs_own_boundaries(labelled, is_shared):
    predictions = Predictions.of([ClipOutput(np.zeros((4, 2)), {})], {"a": 4}, {"events": ("Cat", "Dog")}, 1.0)
    truth = {"a": (Event("Dog", 1, 2),)}
    reference = Reference(truth, truth, {}, unknown={"a": (Unknown(excepted=frozenset(labelled)),)})
    post = PostProcessing(median_frames={}, silence_absent=False, threshold=0.5)
    assert with_paths(post, predictions, reference, None).paths.own_boundaries != is_shared


@pytest.mark.parametrize(
    ("extra", "f1"),
    [
        (Event("Dog", 19.9, 22.1), 1),  # It overhangs the ignored sound a little.
        (Event("Dog", 70, 71), 1),
        (Event("Unknown", 5, 6), 1),
        (Event("Dog", 21.5, 25), 0.8),
    ],
)
def test_score_takes_ignored_labels_and_labelled_stretches(command, tmp_path, extra, f1):
    marked = [Event("Dog", 10, 11), Event("Dog", 59, 60)]
    write_events(tmp_path / "truth.tsv", {"a.wav": [*marked, Event("unknown", 20, 22)]})
    write_durations(tmp_path / "durations.tsv", {"a.wav": 100})
    (tmp_path / "done.csv").write_text("file,start,end\na,0,1:00\n")
    write_events(tmp_path / "found.tsv", {"a.wav": [marked[0], Event("Dog", 59, 65), extra]})
    files = ["--reference", tmp_path / "truth.tsv", "--detections", tmp_path / "found.tsv", "--json"]
    scored = json.loads(command("score", *files, "--ignore", "Unknown", "--labelled", tmp_path / "done.csv"))
    assert scored["collar_f1_micro"] == scored["intersection_f1"] == f1
