"""The boundaries task, decoding by paths, and choosing by event F1."""

import itertools
import json
import math
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mtl_sed import Clip, Detector, Event, UserError
from mtl_sed.core.tasks import Boundaries, Events
from mtl_sed.detection.tracks import FrameTracks
from mtl_sed.io.tables import write_table
from mtl_sed.scoring.event_tuning import suitable_collar, with_paths, with_tuned_paths
from mtl_sed.scoring.paths import NO_PEAK, PathSettings
from mtl_sed.scoring.postprocessing import PostProcessing
from mtl_sed.scoring.predictions import ClipOutput, Predictions
from mtl_sed.scoring.reference import Reference
from tests.factories import make_config, write_tones
from tests.test_whole_files import EVENT_COLUMNS, metrics_in

CLASSES, FRAME = ("cat", "dog"), 0.1
PLAIN = PostProcessing(median_frames=dict.fromkeys(CLASSES, 1), silence_absent=False, threshold=0.5)


def clip_of(*events, **span):
    return Clip("a", Path("a.wav"), "a", events=tuple(Event(*event) for event in events), **span)


def perfect(events, frames=60):
    """The scores of a network that gives its targets."""
    clip = clip_of(*events)
    scores = 0.02 + 0.96 * Events(CLASSES).frame_target(clip, frames, FRAME)
    return scores, np.nan_to_num(Boundaries(CLASSES).frame_target(clip, frames, FRAME))


def predictions_of(*clips):
    outputs = [ClipOutput(scores, {"events": scores.max(0)}, boundaries) for scores, boundaries in clips]
    durations = {str(index): len(output.frames) * FRAME for index, output in enumerate(outputs)}
    return Predictions.of(outputs, durations, {"events": CLASSES}, FRAME)


def by_paths(alone=False, own=True, weight=0.5, threshold=0.0):
    levels = {"frame_weight": weight, "frame_level": 0.5, "boundary_level": 0.2}
    paths = PathSettings(one_class_at_a_time=alone, own_boundaries=own, **levels)
    return PLAIN.model_copy(update={"paths": paths, "threshold": threshold})


def found(post, scores, boundaries):
    return sorted(
        (label, round(onset, 3), round(offset, 3))
        for label, onset, offset in post.events(predictions_of((scores, boundaries)))["0"]
    )


def test_targets_peak_at_the_edges_and_are_unknown_where_a_clip_may_have_cut_an_event():
    target = Boundaries(CLASSES).frame_target(clip_of(("cat", 0, 0.95), ("dog", 1.45, 2), start=4, end=6), 30, FRAME)
    assert np.nanargmax(target, 0)[[0, 1, 3, 4]].tolist() == [14, 9, 9, 14]
    assert target[8:11, 3] == pytest.approx([math.exp(-0.5), 1, math.exp(-0.5)])
    unknown = [np.flatnonzero(np.isnan(column)).tolist() for column in target.T]
    assert unknown == [[0, 1, 2, 3], [*range(17, 24)], [0, 1, 2, 3], [], [], [*range(17, 24)]]
    assert not Boundaries(CLASSES).frame_target(clip_of(), 30, FRAME).any()


@pytest.mark.parametrize("alone", [True, False])
def test_touching_events_are_parted_and_edges_lie_between_the_frames(alone):
    events = [("cat", 0.53, 1.27), ("cat", 1.27, 2.08), ("dog", 2.08, 3.34)]
    scores, boundaries = perfect(events)
    assert found(by_paths(alone), scores, boundaries) == events
    assert found(PLAIN, scores, None) == [("cat", 0.5, 2.1), ("dog", 2.1, 3.3)]


def test_a_class_is_not_parted_by_the_edges_of_one_that_sounds_with_it():
    events = [("cat", 0.52, 5.04), ("dog", 1.51, 2.22), ("dog", 2.22, 3.47)]
    assert found(by_paths(), *perfect(events)) == events
    assert len(found(by_paths(own=False), *perfect(events))) > 3


def test_a_brief_dip_or_a_wavering_class_leaves_one_event():
    scores, boundaries = perfect([("cat", 1, 4)])
    scores[20], scores[30:33] = 0.1, [0.3, 0.7]
    assert (
        found(by_paths(alone=True), scores, boundaries) == found(by_paths(alone=True), scores, None) == [("cat", 1, 4)]
    )


def test_events_may_run_from_the_recordings_start_to_its_end():
    assert found(by_paths(), *perfect([("cat", 0, 6)])) == [("cat", 0, 6)]


@given(st.integers(0, 10**6), st.sampled_from([0.3, 1, 3]))
def test_the_path_is_the_best_of_all(seed, weight):
    """Of every way to give 6 frames a class or none, for a model without boundaries."""
    scores = np.random.default_rng(seed).uniform(0.01, 0.49, (6, 2)) ** np.array([1, 2]) * 1.3
    total = scores.sum(1, keepdims=True)
    earned = np.c_[weight * (np.log(total / (1 - total)) + np.log(scores / scores.max(1, keepdims=True))), np.zeros(6)]

    def worth(states):
        edges = sum((a != b) * ((a != 2) + (b != 2)) for a, b in itertools.pairwise(states))
        return earned[range(6), states].sum() + edges * math.log(NO_PEAK / 0.2)

    states = [2] * 6
    for label, onset, offset in found(by_paths(alone=True, weight=weight), scores, None):
        states[round(onset / FRAME) : round(offset / FRAME)] = [CLASSES.index(label)] * round((offset - onset) / FRAME)
    assert worth(states) == pytest.approx(max(map(worth, map(list, itertools.product(range(3), repeat=6)))))


@given(st.integers(0, 10**6), st.booleans(), st.booleans(), st.integers(1, 40))
def test_a_recording_in_stretches_gives_the_events_of_the_whole(seed, alone, has_boundaries, stretch):
    rng = np.random.default_rng(seed)
    scores = (rng.random((30, 2)).repeat(5, 0) * rng.uniform(0.7, 1, (150, 2))).astype(np.float32)
    boundaries = (rng.random((150, 6)) ** 8).astype(np.float32) if has_boundaries else None
    post = by_paths(alone, weight=2, threshold=0.2)
    classes = {"events": CLASSES} | ({"boundaries": Boundaries(CLASSES).classes} if has_boundaries else {})
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("mtl_sed.detection.decoding.STRETCH_FRAMES", stretch)
        tracks = FrameTracks(classes, post, keep_scores=True)
        for start in range(0, 150, 10):
            part = slice(start, start + 10)
            tracks.add(start, ClipOutput(scores[part], {}, boundaries[part] if has_boundaries else None), np.ones(10))
        streamed = [event[:3] for event in tracks.finish(FRAME, 15)]
    whole = post.events(predictions_of((scores, boundaries)))["0"]
    assert sorted(streamed) == sorted(whole) and whole
    for label in CLASSES:
        times = [time for event in sorted(whole) if event.label == label for time in event[1:]]
        assert times == sorted(times)


def reference_of(*clips):
    events = {str(index): clip_of(*listed).events for index, listed in enumerate(clips)}
    return Reference.of(events, events, dict.fromkeys(events, 6))


@pytest.mark.parametrize(("length", "frame", "collar"), [(0.086, 0.004, 0.017), (3, 0.064, 0.2), (300, 2, 4)])
def test_the_collar_suits_the_events(length, frame, collar):
    assert suitable_collar(reference_of([("cat", 0, length)]), frame) == collar


def test_tuning_follows_a_clear_gain_and_not_one_event():
    """The network is unsure: its scores reach 0.35, and it has no boundaries."""
    events = [("cat", 0.5, 1.5), ("dog", 2, 3), ("cat", 4, 5.5)]
    unsure = (0.35 * perfect(events)[0], None)
    many = with_tuned_paths(PLAIN, predictions_of(*[unsure] * 4), reference_of(*[events] * 4), None)
    assert found(many, *unsure) == sorted(events) and many.paths.one_class_at_a_time
    clips = predictions_of(*[(perfect(events)[0], None)] * 4, (0.35 * perfect(events[:1])[0], None))
    reference = reference_of(*[events] * 4, events[:1])
    assert with_tuned_paths(PLAIN, clips, reference, None) == with_paths(PLAIN, clips, reference, None)


def test_classes_that_overlap_in_the_labels_each_get_their_own_path():
    events = [("cat", 0.5, 5), ("dog", 2, 3)]
    tuned = with_tuned_paths(PLAIN, predictions_of(perfect(events)), reference_of(events), None)
    assert found(tuned, *perfect(events)) == events


def test_boundaries_need_events():
    with pytest.raises(UserError, match="needs events as the main task, not tags"):
        make_config("experiment=tagger", "dataset=synthetic", "tasks=[tags,boundaries]", "alpha=0.5")


@pytest.mark.slow
def test_a_run_prints_what_detect_gives_and_its_export_has_the_boundaries(tmp_path, command, quick_scoring):
    rows = write_tones(tmp_path / "audio", files=10, seconds=7)
    write_table(tmp_path / "events.tsv", EVENT_COLUMNS, rows)
    dataset = ["dataset=custom", f"dataset.root={tmp_path}/audio", f"dataset.events={tmp_path}/events.tsv"]
    recipe = ["experiment=compact", "model.features.clip_seconds=2", "augment=none", "trainer.max_steps=80"]
    aim = ["tasks=[events,boundaries]", "alpha=0.5", "selection.metric=event_f1"]
    command("train", *dataset, *recipe, *aim, f"run_dir={(run := tmp_path / 'run')}")
    metrics = metrics_in(run)
    assert metrics["event_f1"] > 0.8 and metrics["event_collar_seconds"] == 0.2 and metrics["boundaries_f1"] > 0
    tested = [line.split()[0] for line in (run / "split.tsv").read_text().splitlines() if line.endswith("test")]
    command("detect", run, *(tmp_path / "audio" / name for name in tested), "--out", tmp_path / "found.tsv")
    write_table(tmp_path / "truth.tsv", EVENT_COLUMNS, [row for row in rows if row[0] in tested])
    scored = command("score", "--reference", tmp_path / "truth.tsv", "--detections", tmp_path / "found.tsv", "--json")
    assert json.loads(scored) == pytest.approx({key: metrics[key] for key in json.loads(scored)}, abs=1e-12)
    assert json.loads(scored)["collar_f1_micro"] == metrics["event_f1"]
    command("evaluate", run, f"out={tmp_path}/again")
    assert metrics_in(tmp_path / "again") == metrics
    assert "event_f1" in command("report", run).replace("\\", "")
    assert not Detector.load(run).at_threshold(1)(tmp_path / "audio" / tested[0])

    onnxruntime = pytest.importorskip("onnxruntime")
    pytest.importorskip("torch", minversion="2.9")
    command("export", run, "--onnx", tmp_path / "model.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    outputs, steps = session.get_outputs(), json.loads(session.get_modelmeta().custom_metadata_map["post_processing"])
    assert (steps["tuned_thresholds"], list(steps["paths"]["thresholds"])) == ({}, ["high", "low"])
    assert [(output.name, output.shape[-1]) for output in outputs] == [("frame_scores", 2), ("boundary_scores", 6)]
