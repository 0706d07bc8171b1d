from pathlib import Path

import numpy as np
import pytest

from mtl_sed.core.errors import UserError
from mtl_sed.core.labels import Clip, Event, merge_overlaps
from mtl_sed.core.tasks import Characteristics, Events
from mtl_sed.datasets.desed import CLASSES
from tests.factories import make_config

EVENTS = Events(["cat", "dog", "tap"])
ACC = Characteristics({"voice": ["cat", "dog"], "steady": ["tap"]}, EVENTS.classes)


def clip(**labels):
    return Clip("a.wav", Path("a.wav"), "a", **labels)


def active(task, *events):
    return [np.flatnonzero(column).tolist() for column in task.frame_target(clip(events=events), 10, 0.1).T]


def test_edges_go_to_the_nearest_frame_and_no_event_vanishes():
    events = Event("cat", 0.14, 0.36), Event("dog", 0.51, 0.53), Event("tap", 0.8, 5)
    assert active(EVENTS, *events) == [[1, 2, 3], [5], [8, 9]]


def test_a_group_is_active_where_any_of_its_events_is():
    assert active(ACC, Event("cat", 0.1, 0.3), Event("dog", 0.2, 0.5)) == [[1, 2, 3, 4], []]
    assert ACC.clip_target(clip(tags=frozenset({"cat", "dog"}))).tolist() == [1, 0]


def test_unknown_is_not_empty():
    assert EVENTS.frame_target(clip(), 10, 0.1) is None
    assert EVENTS.clip_target(clip()) is None
    assert active(EVENTS) == [[], [], []]
    assert EVENTS.clip_target(clip(tags=frozenset())).tolist() == [0, 0, 0]


@pytest.mark.parametrize(
    ("overrides", "groups"),
    [([], "DACDCBABCA"), (["grouping=desed_dissimilar"], "AADCBACDCB")],
    ids=["table1", "table4"],
)
def test_the_papers_groupings(overrides, groups):
    task = Characteristics(make_config("experiment=fdy_mtl", "dataset.root=.", *overrides).grouping, CLASSES)
    assert "".join(task.classes[task.columns[label]] for label in CLASSES) == groups


@pytest.mark.parametrize(
    ("groups", "message"),
    [
        ({"a": ["cat", "dog"]}, "no group tap"),
        ({"a": ["cat", "dog", "tap", "cow"]}, "lacks: cow"),
        ({"a": ["cat", "dog"], "b": ["dog", "tap"]}, "two groups dog"),
    ],
)
def test_a_grouping_must_place_every_class_once(groups, message):
    with pytest.raises(UserError, match=message):
        Characteristics(groups, EVENTS.classes)


def test_only_overlaps_within_a_class_are_merged():
    events = [("dog", 2, 3), ("dog", 0, 2.5), ("dog", 1, 2), ("dog", 3, 4), ("cat", 0, 9), ("tap", 1, 1)]
    assert merge_overlaps(map(Event._make, events)) == (("cat", 0, 9), ("dog", 0, 3), ("dog", 3, 4))
