import json

import numpy as np
import pytest
import soundfile
import yaml

from mtl_sed import train
from mtl_sed.core.errors import UserError
from mtl_sed.core.labels import Clip, Event
from mtl_sed.data.clip_set import ClipSet, FrameGrid
from mtl_sed.datasets.corpus import Source
from mtl_sed.grouping.profiles import class_profiles, durations
from mtl_sed.grouping.settings import AutoGroups, RandomGroups
from mtl_sed.runs.folder import RunFolder
from tests.factories import DESED_DATA, make_config, needs_desed_tables
from tests.processes import TINY
from tests.test_training import tiny

BY_DURATION = AutoGroups(method="auto", count=2, measures=["duration"])


@pytest.mark.slow
@needs_desed_tables
def test_duration_alone_gives_the_papers_long_and_short_halves():
    config = make_config("experiment=fdy_mtl", f"dataset.root={DESED_DATA}")
    corpus, table = config.read(), config.grouping
    (real,) = (source for source in corpus.training if source.name == "strong_real")
    profiles = {label: {"duration": length} for label, length in durations(real.listed).items()}
    long, short = BY_DURATION.cluster(profiles, corpus.event_classes).values()
    assert (set(long), set(short)) == ({*table["A"], *table["B"]}, {*table["C"], *table["D"]})


def test_each_measure_finds_its_sound_under_a_loud_hum(tmp_path):
    time = np.arange(32000) / 16000
    sounds = {
        "low": np.sin(2 * np.pi * 500 * time),
        "high": np.sin(2 * np.pi * 4000 * time),
        "glide": np.sin(2 * np.pi * 500 * 2**time / np.log(2)),
        "pulse": np.sin(2 * np.pi * 500 * time) * (time % 1 < 0.25),
    }
    clips = []
    for label, sound in sounds.items():
        hum = np.sin(2 * np.pi * 125 * np.arange(96000) / 16000)
        soundfile.write(path := tmp_path / f"{label}.wav", 0.4 * hum + 0.2 * np.pad(sound, 32000), 16000)
        clips.append(Clip(label, path, label, events=(Event(label, 2, 4),)))
    features = make_config("model=fdy_crnn").model.features
    found = class_profiles(
        ClipSet([Source.of("s", "strong", clips)], {}, features, FrameGrid(1, 10, 1), tmp_path), features
    )
    assert [2 ** found[label]["spectral_position"] for label in ("low", "high")] == pytest.approx([500, 4000], rel=0.05)
    assert found["glide"]["pitch_variation"] == pytest.approx(2 / 12**0.5, abs=0.05)
    assert found["low"]["pitch_variation"] < 0.05
    assert found["low"]["stationarity"] > 0.95 and found["pulse"]["stationarity"] == pytest.approx(0.25, abs=0.1)
    assert {profile["duration"] for profile in found.values()} == {1}


def test_classes_without_timed_events_get_a_group_of_their_own():
    profiles = {"a": {"duration": 0}, "b": {"duration": 3}, "c": {"duration": 0}}
    assert BY_DURATION.cluster(profiles, "abcd") == {"group1": ("b",), "group2": ("a", "c"), "unmeasured": ("d",)}
    assert AutoGroups(method="auto", count=None, measures=["duration"]).cluster({"a": profiles["a"]}, "a") == {
        "group1": ("a",)
    }
    with pytest.raises(UserError, match=r"grouping\.count=2 is more than the 1 classes"):
        BY_DURATION.cluster({"a": profiles["a"]}, "ab")


def test_random_groups_are_even_and_follow_the_seed():
    first, again, second = (RandomGroups(method="random", count=None).deal("abcdefghij", seed) for seed in (1, 1, 2))
    assert first == again != second
    assert sorted(map(len, first.values())) == [2, 2, 3, 3]
    assert sorted(label for labels in first.values() for label in labels) == list("abcdefghij")


def test_a_written_group_may_be_named_method():
    assert make_config("+grouping.method=[auto]").grouping["method"] == ("auto",)


@pytest.mark.slow
def test_the_groups_are_saved_and_an_edited_copy_trains(tmp_path, command, quick_scoring):
    run = RunFolder(tmp_path / "auto")
    train(tiny(run.path, "grouping=auto", "trainer.max_steps=1"))
    groups = yaml.safe_load(run.groups.read_text())
    assert groups == json.loads(run.record.read_text())["data"]["groups"] and len(groups) == 3
    assert (run.path / "plots/grouping.png").exists()
    edited = {"all": [label for labels in groups.values() for label in labels]}
    run.groups.write_text(yaml.safe_dump(edited))
    train(tiny(run.path, "grouping=auto", "trainer.max_steps=2"))
    assert yaml.safe_load(run.groups.read_text()) == edited
    command(
        "train", "--config-dir", run.path, "grouping=saved", *TINY, "trainer.max_steps=1", f"run_dir={tmp_path}/own"
    )
    assert RunFolder(tmp_path / "own").read_config()["grouping"] == edited


def test_a_mistake_is_named_by_its_own_key():
    with pytest.raises(UserError, match=r"settings: grouping\.measures\.0=duraton: [^;]*$"):
        make_config("grouping=auto", "grouping.measures=[duraton]")
    with pytest.raises(UserError, match=r"settings: grouping\.steady=3"):
        make_config("grouping.steady=3")
