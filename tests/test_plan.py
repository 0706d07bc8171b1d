"""`experiment=recommended`: settings that follow from the training recordings."""

import json
import math
import shutil
from dataclasses import replace
from itertools import pairwise

import numpy as np
import pytest
import soundfile
import soxr
import torch
import yaml
from hypothesis import given
from hypothesis import strategies as st

from mtl_sed import Detector, MultiTaskSystem, UserError, train
from mtl_sed.commands.check import BANDS
from mtl_sed.commands.hydra.experiments import changes_from_experiment, planned_keys
from mtl_sed.core.features import FeatureSettings
from mtl_sed.io.tables import write_table
from mtl_sed.planning import traits
from mtl_sed.planning.excerpts import EDGES_HZ, Excerpts
from mtl_sed.planning.front_end import for_features
from mtl_sed.planning.learning import Run
from mtl_sed.planning.measures import Measures
from mtl_sed.planning.plan import planned
from mtl_sed.runs.folder import RunFolder
from mtl_sed.runs.plan import run_of
from tests.factories import TINY_CORPUS, make_config, make_data
from tests.test_whole_files import EVENT_COLUMNS

pytestmark = pytest.mark.usefixtures("quick_scoring")

RECIPE = ["experiment=recommended"]
LIGHT = ["quotas.strong=4"]


def write_calls(folder, rate, hertz, length, seconds, files=8, levels=(0.2, 0.2), noise=0.003):
    """Four tones a file, of two classes, in faint noise. Returns the overrides that read them."""
    (folder / "audio").mkdir(parents=True)
    rng, rows, slot = np.random.default_rng(0), [], seconds / 4
    for number in range(files):
        audio = noise * rng.standard_normal(round(seconds * rate))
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
@pytest.mark.parametrize("name", CASES)
def test_events_of_any_length_and_pitch_get_a_front_end_that_suits_them_and_are_found_whole(name, tmp_path):
    """Events of minutes have the fewest edges in a batch, so their boundaries take the most steps to learn."""
    dataset, steps = write_calls(tmp_path, **CASES[name]), 240 if name == "minutes" else 120
    metrics = train(make_config(*RECIPE, *LIGHT, *dataset, f"trainer.max_steps={steps}", f"run_dir={tmp_path}/run"))
    assert metrics["event_f1"] == 1
    detector, case = Detector.load(tmp_path / "run"), CASES[name]
    assert min(event.confidence for event in detector(tmp_path / "audio/0.wav")) > 0.5
    features, (low, high) = detector.features, case["hertz"]
    assert low / 5 < features.lowest_hz < low < high < features.highest_hz < 3 * high
    assert case["length"] / 100 < detector.network.settings.frame_seconds < case["length"] / 7
    assert 2 * case["length"] < features.clip_seconds <= case["seconds"]


@pytest.mark.slow
def test_events_that_follow_one_another_without_a_gap_are_found_one_by_one(tmp_path):
    """Like chews: bursts of noise that fade, of which the next begins as one ends."""
    (tmp_path / "audio").mkdir()
    rng, rows = np.random.default_rng(0), []
    for number in range(8):
        audio, edges = 0.003 * rng.standard_normal(6 * 4000), np.cumsum(rng.integers(1600, 2400, 9))
        for first, stop in pairwise(edges):
            audio[first:stop] += rng.standard_normal(stop - first) * np.geomspace(0.2, 0.03, stop - first)
            rows.append((f"{number}.wav", first / 4000, stop / 4000, "chew"))
        soundfile.write(tmp_path / "audio" / f"{number}.wav", audio, 4000)
    write_table(tmp_path / "events.tsv", EVENT_COLUMNS, rows)
    dataset = ["dataset=custom", f"dataset.root={tmp_path}/audio", f"dataset.events={tmp_path}/events.tsv"]
    metrics = train(make_config(*RECIPE, *LIGHT, *dataset, "trainer.max_steps=80", f"run_dir={tmp_path}/run"))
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
    short, mean, long, file = sorted(lengths)
    low = 10 * (rate / 20) ** place
    measures = Measures(short, mean, long, file, 0, rate, data.draw(st.sampled_from([None, (low, 1.3 * low)])))
    own = {"sample_rate": 16000, "highest_hz": 200, "lowest_hz": 100, "hop": 100, "clip_seconds": 2}
    rest = recommended_features.model_dump(exclude={*own, "window_size"})
    values = rest | {key: own[key] for key in data.draw(st.sets(st.sampled_from(sorted(own))))}
    plan = for_features(measures, values, stride=2)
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
    assert values_for(Measures(0.02, 0.03, 0.05, uncut_file=4))["model.features.clip_seconds"] >= 4


def values_for(measures, given=(), **run):
    plan = planned(measures, {"model.features.bands": 64, **dict(given)}, Run(**run))
    return {key: choice.value for key, choice in plan.items()}


def regularisation(values):
    keys = ("augment.stretch.factor", "augment.band_shift.bins", "augment.remix.probability", "optimizer.weight_decay")
    return [values[key] for key in keys]


VARIED = Measures(events=3000, timed_seconds=10000, overlapping=0.3, length_spread=2, pitch_spread=1)


def test_only_a_run_that_sees_its_events_often_is_regularised():
    light, heavy = [1, 0, 0, 0.1], [1.3, 5, 0.3, 0.6]
    assert regularisation(values_for(VARIED, batches=6000)) == heavy
    assert regularisation(values_for(VARIED, batches=1000)) == light
    assert regularisation(values_for(VARIED, batches=1500)) == light
    assert regularisation(values_for(VARIED, batches=1500, has_encoder=True)) == heavy
    assert regularisation(values_for(VARIED, batches=math.inf, epochs=10)) == light
    assert regularisation(values_for(VARIED, {"quotas.strong": 48}, batches=1000)) == heavy
    assert regularisation(values_for(replace(VARIED, events=50), batches=1000)) == heavy
    assert regularisation(values_for(Measures())) == light


def test_augmentation_changes_a_sound_no_more_than_its_class_varies(tmp_path):
    """These classes are close in pitch, and each always has one pitch and length."""
    config = make_config(*RECIPE, *write_calls(tmp_path, 16000, (700, 740), 0.2, seconds=2))
    assert regularisation(make_data(config).plan) == [1, 0, 0, 0.6]


def test_the_spread_of_a_class_is_measured():
    def excerpts(seconds, bands):
        contrast = 40.0 * (np.arange(len(EDGES_HZ) - 1) == np.array(bands)[:, None])
        return Excerpts(np.array(seconds), contrast, contrast)

    steady, varied = excerpts([1.0] * 5, [20] * 5), excerpts([0.25, 0.5, 1, 2, 4], [14, 17, 20, 23, 26])
    assert (traits.length_spread([steady]), traits.pitch_spread([steady])) == (1, 0)
    assert traits.length_spread([varied]) == pytest.approx(4 ** (1 / 1.349))
    assert traits.pitch_spread([varied]) == pytest.approx(np.log((700 + 2245) / (700 + 561)) / 1.349, abs=0.01)


def test_no_band_is_spent_above_what_resampled_audio_holds(tmp_path):
    dataset = write_calls(tmp_path, 8000, (700, 3500), 0.2, seconds=2)
    for file in (tmp_path / "audio").iterdir():
        soundfile.write(file, soxr.resample(*soundfile.read(file), 44100), 44100)
    features = make_data(make_config(*RECIPE, *dataset)).features
    assert (features.highest_hz, features.sample_rate) == (4000, 8000)


def test_short_files_come_in_larger_batches():
    assert [values_for(Measures(long_file=seconds))["quotas.strong"] for seconds in (60, 5, 1)] == [8, 16, 32]


@pytest.mark.parametrize(
    ("hertz", "noise", "any_gain"), [((700, 700), 0, False), ((700, 700), 0.003, True), ((700, 2500), 0, True)]
)
def test_the_level_is_kept_where_nothing_else_tells_two_classes_apart(hertz, noise, any_gain, tmp_path):
    """In noise, the louder class stands out more at any gain."""
    dataset = write_calls(tmp_path, 16000, hertz, 0.2, seconds=2, levels=(0.2, 0.02), noise=noise)
    data = make_data(config := make_config(*RECIPE, *dataset))
    assert MultiTaskSystem.from_config(config, data).student.settings.any_gain == any_gain


@pytest.mark.slow
def test_a_corpus_without_timed_training_events_gets_the_plan_of_everyday_sounds():
    data = make_data(make_config(*RECIPE, "dataset=synthetic", *TINY_CORPUS, "dataset.strong_clips=0"))
    assert (data.features.sample_rate, data.grid.seconds) == (16000, 0.064)
    assert (data.plan["selection.metric"], data.plan["teacher.consistency"]) == ("psds", 1)


def test_a_teacher_without_consistency_averages_the_statistics_too(tmp_path):
    data = make_data(config := make_config(*RECIPE, *write_calls(tmp_path, **CASES["rumbles"])))
    system = MultiTaskSystem.from_config(config, data)
    assert not [name for name in system.losses(data.training[[0, 1]], 1.0) if "consistency" in name]
    system.settings.teacher.follow(system.teacher, system.student, steps_before=0)
    torch.testing.assert_close(*(net.shared[0].norm.running_mean for net in (system.teacher, system.student)))
    assert system.teacher.shared[0].norm.running_mean.any()


@pytest.mark.slow
def test_a_run_keeps_given_values_and_saves_a_plan_that_repeats_it(tmp_path, command):
    dataset = [*write_calls(tmp_path, **CASES["clicks"]), "trainer.max_steps=1"]
    given = "model.features.sample_rate=16000"
    command("train", *RECIPE, *dataset, given, f"run_dir={tmp_path}/run")
    assert "hop: 16 # Frames of 2 ms: a tenth of the mean event, 20 ms" in command.messages
    saved = yaml.safe_load((tmp_path / "run/plan/saved.yaml").read_text())["model"]["features"]
    features = Detector.load(tmp_path / "run").network.settings.features
    assert features.model_dump().items() >= saved.items() and features.sample_rate == 16000 not in saved.values()
    run = RunFolder(tmp_path / "run")
    changes = changes_from_experiment(run.read_config(), planned_keys(run))
    assert [change for change in changes if change.startswith(("model", "plan"))] == [given]
    shutil.copytree(tmp_path / "run/plan", tmp_path / "edited/plan")
    again = [*RECIPE, "--config-dir", tmp_path / "edited", "plan=saved"]
    for overrides in (again, [*RECIPE, given]):
        assert "Skipped" in command("train", *overrides, *dataset, f"run_dir={tmp_path}/run")
    shown = json.loads(command("check", *dataset[:3], "plot=null", "--json"))["plan"]
    assert shown["model.features.clip_seconds"][0] == features.clip_seconds
    assert shown["model.features.highest_hz"][0] == features.highest_hz

    other = write_calls(tmp_path / "other", 16000, (300, 500), 0.5, 4)
    data = make_data(make_config(*RECIPE, *other, f"pretrained={tmp_path}/run/model"))
    assert data.features == features


@pytest.mark.parametrize("text", ["", "model: [", "[model]"])
def test_a_damaged_plan_is_named(text, tmp_path):
    run = RunFolder(tmp_path)
    assert planned_keys(run) == []
    run.plan.parent.mkdir()
    run.plan.write_text(text)
    with pytest.raises(UserError, match=r"saved\.yaml is damaged"):
        planned_keys(run)


def test_the_held_out_sides_have_no_say_in_the_plan(tmp_path):
    dataset = write_calls(tmp_path, **CASES["clicks"])
    write_table(tmp_path / "split.tsv", ("filename", "split"), [("0.wav", "test"), ("1.wav", "validation")])
    config = make_config(*RECIPE, *dataset, f"dataset.split={tmp_path}/split.tsv")
    before = make_data(config).features
    rows = (tmp_path / "events.tsv").read_text().splitlines()
    held_out = [f"{name}.wav\t{start / 50}\t{start / 50 + 0.001}\tc0" for name in "01" for start in range(40)]
    (tmp_path / "events.tsv").write_text("\n".join([rows[0], *held_out, *rows[9:]]))
    assert make_data(config).features == before


def test_a_feature_that_is_no_number_is_named():
    with pytest.raises(UserError, match=r"model\.features\.hop=fine must be a positive number, or auto"):
        make_config(*RECIPE, "dataset=synthetic", "model.features.hop=fine")


def test_check_plans_with_the_settings_of_the_experiment():
    config = make_config(*RECIPE, "dataset=synthetic")
    assert (run_of(config), config.model.features.bands) == (Run(), BANDS)
