import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import average_precision_score

from benchmarks.oracles import sed_eval_scores
from mtl_sed.core.labels import Event, merge_overlaps
from mtl_sed.scoring.counts import average_precision, count_segments
from mtl_sed.scoring.predictions import Predictions
from mtl_sed.scoring.reference import Reference
from mtl_sed.scoring.scorecard import Scorecard
from tests.factories import TUT_DATA, make_config, needs_tut_tables


def test_equations_13_to_19_by_hand():
    """Frames 0-2 hit, frame 3 is a substitution, frame 4 a deletion, and frames 7-8 insertions."""
    truth = {"x": (Event("a", 0, 0.1),)}
    found = {"x": [Event("a", 0, 0.06), Event("b", 0.06, 0.08), Event("a", 0.14, 0.18)]}
    counts = count_segments(found, Reference.of(truth, truth, {}), 0.02)
    assert (counts.f1, counts.error_rate) == pytest.approx((6 / 11, 4 / 5))
    assert (counts.class_f1, counts.class_error_rates) == ({"a": 0.6}, {"a": 0.8})


@pytest.mark.slow
@needs_tut_tables
@pytest.mark.parametrize("seconds", [0.02, 1.0])
def test_counts_equal_sed_evals_on_the_real_annotation(seconds):
    pytest.importorskip("sed_eval")
    corpus = make_config("experiment=tut_mtl", f"dataset.root={TUT_DATA}", "dataset.fold=2").read()
    truth, rng = {file.name: file.events for file in corpus.test.listed}, np.random.default_rng(0)

    def disturbed(event):
        label = event.label if rng.random() < 0.8 else str(rng.choice(corpus.event_classes))
        return Event(label, *(max(0, 0.02 * round((time + rng.normal(0, 0.2)) / 0.02)) for time in event[1:]))

    def in_segments(events):
        """sed_eval divides without a tolerance, so it is given times in which a segment's edges are whole numbers."""
        return {c: [Event(e.label, *(round(t / seconds, 6) for t in e[1:])) for e in es] for c, es in events.items()}

    found = {clip: merge_overlaps(map(disturbed, events)) for clip, events in truth.items()}
    counts = count_segments(found, Reference.of(truth, truth, {}), seconds)
    per_class, f1, error_rate = sed_eval_scores(
        "segment", in_segments(found), Reference.of(in_segments(truth), truth, {})
    )
    assert 0.3 < f1 < 0.95
    assert (counts.f1, counts.error_rate) == pytest.approx((f1, error_rate), abs=1e-9)
    assert counts.class_f1 == pytest.approx(per_class, abs=1e-9)


@given(st.lists(st.tuples(st.integers(0, 5), st.booleans()), min_size=1).filter(lambda rows: any(p for _, p in rows)))
def test_average_precision_equals_scikit_learns(rows):
    scores, present = map(np.array, zip(*rows, strict=True))
    assert average_precision(scores, present) == pytest.approx(average_precision_score(present, scores))


def test_tags_and_scenes():
    clips, classes = ("x", "y", "z"), {"tags": ("a", "b", "c"), "scene": ("home", "street")}
    scores = {
        "tags": np.array([[0.9, 0.4, 0.9], [0.8, 0.3, 0], [0, 0, 0]]),
        "scene": np.array([[1, 0], [1, 0], [0, 1]]),
    }
    tags, scenes = {"x": {"a", "b"}, "y": {"b"}, "z": set()}, {"x": "home", "y": "street", "z": "street"}
    card, predictions = Scorecard(Reference({}, {}, {}, tags, scenes)), Predictions(clips, classes, scores, None)
    card.add_tags(predictions, "tags", 0.5)
    card.add_scenes(predictions)
    expected = {"tag_f1_macro": 1 / 3, "tag_f1_micro": 1 / 3, "tag_map": 1, "scene_f1": 2 / 3, "scene_f1_macro": 2 / 3}
    assert card.overall == pytest.approx(expected)
    assert card.confusion == {"home": {"home": 1, "street": 0}, "street": {"home": 1, "street": 1}}
