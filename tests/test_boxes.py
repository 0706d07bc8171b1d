import json
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mtl_sed import Detector
from mtl_sed.core.labels import Event
from mtl_sed.scoring.boxes import BoxFilter
from mtl_sed.scoring.reference import Reference
from mtl_sed.scoring.tuning import TuningSettings
from tests.factories import PROJECT
from tests.test_postprocessing import predictions_of

RUN = PROJECT / "tests/data/run_v3"


def boxed(*clips, half=2, ratio=3):
    values, bounds = np.concatenate(clips, dtype=float), np.cumsum([0, *map(len, clips)])
    return BoxFilter(half_window=half, join_ratio=ratio)(values, bounds).tolist()


def by_the_definition(scores, half, ratio):
    """From the step filter's own extrema. Scores are whole numbers, so that its plateaus are exact."""
    padded = np.pad(scores, half)
    change = [padded[t + half : t + 2 * half].sum() - padded[t : t + half].sum() for t in range(len(scores) + 1)]
    candidates, onset = [], None
    for frame, (before, after) in enumerate(pairwise([*change, np.inf])):
        if onset is None and after < before:
            onset = frame
        elif onset is not None and after > before:
            candidates.append((onset, frame))
            onset = None
    boxes = []
    for index, (first, stop) in enumerate(candidates):
        members = [*boxes[-1], (first, stop)] if index else []
        floors = [scores[left[1] : right[0]].min() for left, right in pairwise(members)]
        if index and max(scores[slice(*member)].max() for member in members) < ratio * min(floors):
            boxes[-1] = members
        else:
            boxes.append([(first, stop)])
    painted = np.zeros(len(scores))
    for members in boxes:
        frames = slice(members[0][0], members[-1][1])
        painted[frames] = scores[frames].mean()
    return painted


@given(
    st.lists(st.lists(st.integers(0, 9), min_size=1, max_size=40), min_size=1, max_size=3),
    st.integers(1, 8),
    st.sampled_from([1, 1.5, 3, 10]),
)
def test_boxes_follow_the_definition_in_each_clip_alone(clips, half, ratio):
    expected = np.concatenate([by_the_definition(np.array(clip), half, ratio) for clip in clips])
    assert boxed(*clips, half=half, ratio=ratio) == pytest.approx(expected.tolist())


def test_a_box_has_one_score_and_keeps_its_edges():
    assert boxed([0, 0, 0.2, 0.8, 1, 0.9, 0.2, 0, 0]) == pytest.approx([0, 0, 0, 0.9, 0.9, 0.9, 0, 0, 0])
    assert boxed([0.5] * 9) == [0.5] * 9


def test_a_shallow_gap_is_bridged_and_a_deep_one_is_not():
    scores = [0.9, 0.9, 0.4, 0.4, 0.9, 0.9, 0.1, 0.1, 0.6, 0.6]
    assert boxed(scores) == pytest.approx([4.4 / 6] * 6 + [0, 0, 0.6, 0.6])


@pytest.mark.parametrize(("event", "winner"), [((20, 30), "boxes"), ((10, 40), "median")])
def test_the_method_that_does_better_on_validation_is_chosen(event, winner):
    """Two humps with shoulders. The shoulders of the high one are louder than the whole of the low one."""
    hump = np.zeros(50)
    hump[10:40], hump[20:30] = 0.04, 0.9
    predictions = predictions_of([[hump], [hump / 30 if winner == "boxes" else hump]], ["a"])
    events = dict.fromkeys(predictions.clips, (Event("a", *event),))
    reference = Reference.of(events, events, dict.fromkeys(events, 50))
    settings = {"median_frames": 1, "search_up_to": None, "silence_absent": False, "threshold": 0.5}
    assert TuningSettings(method="best", **settings).tuned(predictions, reference).method == winner
    assert TuningSettings(method="boxes", **settings).tuned(predictions, reference).method == "boxes"


@pytest.mark.slow
def test_evaluate_switches_a_runs_method_and_saves_that_model(command, tmp_path, quick_scoring):
    found = {}
    for key, method in (("post_processing", "median"), ("post_processing.method", "boxes")):
        command("evaluate", f"run={RUN}", f"{key}={method}", f"out={tmp_path / method}")
        found[method] = json.loads((tmp_path / method / "metrics.json").read_text())
        assert Detector.load(tmp_path / method).post_processing.method == method
    assert found["boxes"] != found["median"]
    assert found["boxes"]["frame_f1"] == pytest.approx(json.loads((RUN / "metrics.json").read_text())["frame_f1"])
