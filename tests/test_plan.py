"""`plan=auto`: a front end that follows from the training recordings."""

import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
import soundfile
import yaml
from hypothesis import given
from hypothesis import strategies as st

from mtl_sed import Detector, MultiTaskSystem, UserError, train
from mtl_sed.commands.hydra.experiments import changes_from_experiment, planned_features
from mtl_sed.core.features import FeatureSettings
from mtl_sed.io.tables import write_table
from mtl_sed.planning.measures import Measures
from mtl_sed.planning.rules import planned
from mtl_sed.runs.folder import RunFolder
from tests.factories import make_config, make_data
from tests.test_whole_files import EVENT_COLUMNS

pytestmark = pytest.mark.usefixtures("quick_scoring")

RECIPE = ["experiment=planned"]
LIGHT = ["teacher=null", "quotas.strong=4"]  # A step then takes a third of the time.


def write_calls(folder, rate, hertz, length, seconds, files=8, levels=(0.2, 0.2)):
    """Four tones a file, of two classes, in faint noise. Returns the overrides that read them."""
    (folder / "audio").mkdir(parents=True)
    rng, rows, slot = np.random.default_rng(0), [], seconds / 4
    for number in range(files):
        audio = 0.003 * rng.standard_normal(round(seconds * rate))
        for index in range(4):
            start = round((index * slot + rng.uniform(0.1, 0.9) * (slot - length)) * rate)
            time, label = np.arange(round(length * rate)) / rate, (number + index) % 2
            fade = np.minimum(1, 8 * np.minimum(time, length - time) / min(length, 0.2))
            audio[start : start + len(time)] += levels[label] * fade * np.sin(2 * np.pi * hertz[label] * time)
            rows.append((f"{number}.wav", start / rate, start / rate + length, f"c{label}"))
        soundfile.write(folder / "audio" / f"{number}.wav", audio, rate)
    write_table(folder / "events.tsv", EVENT_COLUMNS, rows)
    return ["dataset=custom", f"dataset.root={folder}/audio", f"dataset.events={folder}/events.tsv"]


CASES = {
    "bats": {"rate": 250000, "hertz": (60000, 100000), "length": 0.005, "seconds": 0.3},
    "clicks": {"rate": 16000, "hertz": (700, 2500), "length": 0.02, "seconds": 1},
    "rumbles": {"rate": 2000, "hertz": (30, 70), "length": 3, "seconds": 30},
    "minutes": {"rate": 1000, "hertz": (120, 300), "length": 300, "seconds": 2000},
}


@pytest.mark.slow
@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
def test_the_plan_hears_the_events_in_frames_and_clips_that_suit_them(case, tmp_path):
    data = make_data(config := make_config(*RECIPE, *write_calls(tmp_path, **case)))
    features, (low, high) = MultiTaskSystem.from_config(config, data).student.settings.features, case["hertz"]
    assert low / 5 < features.lowest_hz < low < high < features.highest_hz < 3 * high
    assert case["length"] / 100 < data.grid.seconds < case["length"] / 7
    assert 2 * case["length"] < features.clip_seconds <= case["seconds"]
    assert data.training.seconds.max() <= features.clip_seconds + 0.021


@pytest.mark.slow
@pytest.mark.parametrize("name", CASES)
def test_events_of_any_length_and_pitch_are_found_whole(name, tmp_path):
    """Events of minutes have the fewest edges in a batch, so their boundaries take the most steps to learn."""
    dataset, steps = write_calls(tmp_path, **CASES[name]), 240 if name == "minutes" else 120
    metrics = train(make_config(*RECIPE, *LIGHT, *dataset, f"trainer.max_steps={steps}", f"run_dir={tmp_path}/run"))
    assert metrics["event_f1"] == 1


@pytest.mark.slow
def test_classes_that_differ_only_in_level_are_told_apart_at_any_gain(tmp_path):
    dataset = write_calls(tmp_path, 16000, (700, 700), 0.2, seconds=2, levels=(0.2, 0.02))
    assert (
        train(make_config(*RECIPE, *LIGHT, *dataset, "trainer.max_steps=120", f"run_dir={tmp_path}/run"))["event_f1"]
        == 1
    )
    detector, (audio, rate) = Detector.load(tmp_path / "run"), soundfile.read(tmp_path / "audio/0.wav")
    usual, quiet = (detector(gain * audio, rate, float32=True).events for gain in (1, 0.03))
    assert [event.label for event in quiet] == [event.label for event in usual] == ["c0", "c1", "c0", "c1"]
    np.testing.assert_allclose([event[1:3] for event in quiet], [event[1:3] for event in usual], atol=0.002)


seconds = st.floats(-3, 3).map(lambda exponent: 10**exponent)


@pytest.fixture(scope="module")
def recommended_features():
    return make_config("experiment=recommended", "dataset=synthetic").model.features


@given(
    st.lists(seconds, min_size=4, max_size=4), st.sampled_from([500, 8000, 22050, 384000]), st.floats(0, 1), st.data()
)
def test_any_measures_and_given_values_make_valid_features(recommended_features, lengths, rate, place, data):
    short, median, long, file = sorted(lengths)
    low = 10 * (rate / 20) ** place
    measures = Measures(short, median, long, file, 0, rate, data.draw(st.sampled_from([None, (low, 1.3 * low)])))
    own = {"sample_rate": 16000, "highest_hz": 200, "lowest_hz": 100, "hop": 100, "clip_seconds": 2}
    rest = recommended_features.model_dump(exclude={*own, "window_size"})
    values = rest | {key: own[key] for key in data.draw(st.sets(st.sampled_from(sorted(own))))}
    plan = planned(measures, values, stride=2)
    assert not plan.keys() & values.keys()
    FeatureSettings.parse(values | {key: choice.value for key, choice in plan.items()})


def test_each_output_starts_at_how_often_its_class_is_active(tmp_path):
    """Each class has two tones of 3 s in every 30 s."""
    config = make_config(*RECIPE, *write_calls(tmp_path, **CASES["rumbles"]), "balance_classes=false")
    system = MultiTaskSystem.from_config(config, make_data(config))
    for network in (system.student, system.teacher):
        assert network.branches["events"].head.frames.bias.sigmoid().tolist() == pytest.approx([0.2, 0.2], abs=0.02)


def test_the_cache_of_short_files_is_no_larger_than_their_audio(tmp_path):
    data = make_data(make_config(*RECIPE, *write_calls(tmp_path, 16000, (700, 2500), 0.2, seconds=1)))
    assert data.training.entries[0].path.stat().st_size < 2 * 16000 * len(data.training)


def test_a_file_with_only_tags_stays_in_one_clip():
    assert planned(replace(Measures(0.02, 0.03, 0.05), uncut_file=4), {"bands": 64}, 2)["clip_seconds"].value >= 4


@pytest.mark.slow
def test_a_run_keeps_given_values_and_saves_a_plan_that_repeats_it(tmp_path, command):
    dataset = [*write_calls(tmp_path, **CASES["clicks"]), "trainer.max_steps=1"]
    given = "model.features.sample_rate=16000"
    command("train", *RECIPE, *dataset, given, f"run_dir={tmp_path}/run")
    assert "hop: 16 # Frames of 2 ms: a tenth of the median event, 20 ms" in command.messages
    saved = yaml.safe_load((tmp_path / "run/plan/saved.yaml").read_text())["model"]["features"]
    features = Detector.load(tmp_path / "run").network.settings.features
    assert features.model_dump().items() >= saved.items() and features.sample_rate == 16000 not in saved.values()
    run = RunFolder(tmp_path / "run")
    changes = changes_from_experiment(run.read_config(), planned_features(run))
    assert [change for change in changes if change.startswith(("model", "plan"))] == [given]
    shutil.copytree(tmp_path / "run/plan", tmp_path / "edited/plan")
    again = [*RECIPE, "--config-dir", tmp_path / "edited", "plan=saved"]
    for overrides in (again, [*RECIPE, given]):
        assert "Skipped" in command("train", *overrides, *dataset, f"run_dir={tmp_path}/run")
    shown = json.loads(command("check", *dataset[:3], "plot=null", "--json"))["plan"]
    assert shown["clip_seconds"][0] == features.clip_seconds and shown["sample_rate"][0] == 8000

    other = write_calls(tmp_path / "other", 16000, (300, 500), 0.5, 4)
    data = make_data(make_config(*RECIPE, *other, f"pretrained={tmp_path}/run/model"))
    assert data.features == features


@pytest.mark.parametrize("text", ["", "model: [", "model: {}"])
def test_a_damaged_plan_is_named(text, tmp_path):
    run = RunFolder(tmp_path)
    assert planned_features(run) == []
    run.plan.parent.mkdir()
    run.plan.write_text(text)
    with pytest.raises(UserError, match=r"saved\.yaml is damaged"):
        planned_features(run)


def test_the_held_out_sides_have_no_say_in_the_plan(tmp_path):
    dataset = write_calls(tmp_path, **CASES["clicks"])
    write_table(tmp_path / "split.tsv", ("filename", "split"), [("0.wav", "test"), ("1.wav", "validation")])
    config = make_config(*RECIPE, *dataset, f"dataset.split={tmp_path}/split.tsv")
    before = make_data(config).features
    rows = (tmp_path / "events.tsv").read_text().splitlines()
    held_out = [f"{name}.wav\t{start / 50}\t{start / 50 + 0.001}\tc0" for name in "01" for start in range(40)]
    (tmp_path / "events.tsv").write_text("\n".join([rows[0], *held_out, *rows[9:]]))
    assert make_data(config).features == before


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["model.features.hop=fine"], r"model\.features\.hop=fine must be a positive number, or auto"),
        (["dataset.strong_clips=0", "quotas.strong=0"], "a plan follows from timed events"),
    ],
)
@pytest.mark.slow
def test_what_cannot_be_planned_is_named(overrides, message):
    with pytest.raises(UserError, match=message):
        make_data(make_config(*RECIPE, "dataset=synthetic", *overrides))
