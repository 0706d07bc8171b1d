"""A run is its data and the settings that it uses. A command for any other run leaves its folder as it is."""

import json
import os
import shutil

import pytest
import soundfile
import yaml

from mtl_sed import Detector, train
from mtl_sed.core.errors import UserError
from mtl_sed.io import digests
from mtl_sed.io.tables import write_table
from mtl_sed.runs.config import RunConfig
from mtl_sed.runs.folder import RunFolder
from mtl_sed.runs.preparation import Preparation
from mtl_sed.runs.resuming import has_finished
from tests.factories import PROJECT, TINY_BATCH, TINY_CORPUS, make_config, tones, write_tones

pytestmark = pytest.mark.usefixtures("no_drawing")

EVENT_COLUMNS = ("filename", "onset", "offset", "event_label")
QUICK = ["experiment=fdy", "model=small", "trainer.max_steps=1", "post_processing.search_up_to=null", *TINY_BATCH]


class Project:
    def __init__(self, folder, command):
        self.folder, self.command, self.run = folder, command, folder / "run"
        self.rows = write_tones(folder / "audio", files=8, seconds=3)
        self.label(self.rows)
        self.split(test="f00", validation="f01")

    def label(self, rows):
        write_table(self.folder / "events.tsv", EVENT_COLUMNS, rows)

    def split(self, **sides):
        write_table(self.folder / "split.tsv", ("filename", "split"), [(name, side) for side, name in sides.items()])

    def train(self, *overrides):
        tables = [f"dataset.{key}={self.folder}/{key}.tsv" for key in ("events", "split")]
        dataset = ["dataset=custom", f"dataset.root={self.folder}/audio", *tables]
        return self.command("train", *QUICK, *dataset, f"run_dir={self.run}", *overrides)

    def refuses(self, message, *overrides):
        before = self.files()
        with pytest.raises(SystemExit, match=message):
            self.train(*overrides)
        assert self.files() == before

    def files(self):
        return {path: path.read_bytes() for path in self.run.rglob("*") if path.is_file()}


@pytest.fixture
def project(tmp_path, command):
    project = Project(tmp_path, command)
    project.train()
    return project


@pytest.mark.slow
def test_other_sides_labels_or_audio_are_named_and_change_nothing(project):
    project.split(test="f02", validation="f01")
    project.refuses("the test set has lost f00-000; the test set has gained f02-000")
    project.split(test="f01", validation="f00")
    project.refuses("the validation set has lost f01-000")
    project.split(test="f00", validation="f01")

    project.label(project.rows[:-1])
    project.refuses("the training set has other labels for f07-000", "trainer.max_steps=2")
    project.label(project.rows)

    take = project.folder / "audio/f05.wav"
    original, status = take.read_bytes(), take.stat()
    soundfile.write(take, tones(seconds=3, seed=5, noise_seed=99)[0], 16000)
    os.utime(take, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert take.stat().st_size == status.st_size
    project.refuses("the training set has other audio for f05-000")
    take.write_bytes(original)
    assert "Skipped" in project.train()


@pytest.mark.slow
def test_moving_the_audio_and_its_tables_is_no_change(project, tmp_path):
    project.folder = shutil.copytree(tmp_path, tmp_path / "moved", shutil.copy, shutil.ignore_patterns("run", "moved"))
    assert "Skipped" in project.train("dataset.test_share=0.3", "quotas.weak=7", "loss.weak_weight=3")


@pytest.mark.slow
def test_a_damaged_checkpoint_costs_no_finished_result(project):
    checkpoint = project.run / "checkpoints/last.ckpt"
    whole = checkpoint.read_bytes()
    middle = len(whole) // 2
    for content in (whole[:30_000], whole[:middle] + bytes(4096) + whole[middle + 4096 :]):
        checkpoint.write_bytes(content)
        project.refuses(r"last\.ckpt is damaged", "trainer.max_steps=2")
    assert "Skipped" in project.train()


@pytest.mark.slow
def test_other_pretrained_weights_under_the_same_name_are_a_change(project, tmp_path):
    first, project.run = project.run, tmp_path / "second"
    project.train(f"pretrained={first}")
    assert "Skipped" in project.train(f"pretrained={shutil.copytree(first, tmp_path / 'copy')}")
    shutil.copytree(project.run / "model", first / "model", dirs_exist_ok=True)
    project.refuses("the pretrained weights differ", f"pretrained={first}")


@pytest.mark.slow
def test_a_run_of_format_1_keeps_its_split_and_still_notices_another(tmp_path, command):
    """Its split weighed files by the model's clips."""
    project = Project(tmp_path, command)
    project.train("model.features.clip_seconds=2", "+dataset.split_seconds=2")
    run = RunFolder(project.run)
    shutil.rmtree(run.inventory.parent)
    record, config = run.read_record(), run.read_config()
    del record["data"]["sha256"], config["dataset"]["split_seconds"], config["dataset"]["copies"]
    run.record.write_text(json.dumps(record | {"format_version": 1})), run.config.write_text(yaml.safe_dump(config))
    project.split(test="f01", validation="f00")
    project.refuses("its test set differs", "model.features.clip_seconds=2")
    project.split(test="f00", validation="f01")
    project.train("model.features.clip_seconds=2", "trainer.max_steps=2")
    assert (run.read_config()["dataset"]["split_seconds"], run.read_record()["format_version"]) == (2, 2)


def key_of(*overrides):
    return Preparation.of(make_config("experiment=fdy_mtl", "dataset=synthetic", *TINY_CORPUS, *overrides)).key


@pytest.mark.slow
@pytest.mark.parametrize(
    ("setting", "unused_with"),
    [
        ("grouping=random", "alpha=1"),
        ("model.shared_blocks=all", "alpha=1"),
        ("tasks=[events,scene]", "alpha=1"),
        ("loss.weak_weight=2", "quotas.weak=0"),
        ("loss.weak_weight=2", "dataset.weak_clips=0"),
        ("quotas.unlabelled=3", "dataset.unlabelled_clips=0"),
        ("dataset.unlabelled_clips=2", "quotas.unlabelled=0"),
        ("selection.networks=[teacher]", "teacher=null"),
    ],
)
def test_a_setting_counts_only_where_it_is_used(setting, unused_with):
    assert key_of(setting) != key_of()
    assert key_of(setting, unused_with) == key_of(unused_with)


@pytest.mark.slow
def test_a_checkpoint_resumes_whatever_an_unused_setting_is_now(tmp_path, command):
    arguments = ["train", *QUICK, "dataset=synthetic", *TINY_CORPUS]
    command(*arguments, "trainer.max_steps=2", f"run_dir={tmp_path}/whole")
    command(*arguments, f"run_dir={tmp_path}/resumed")
    command(*arguments, "trainer.max_steps=2", "model.shared_blocks=all", f"run_dir={tmp_path}/resumed")
    assert len({(tmp_path / name / "model/weights.safetensors").read_bytes() for name in ("whole", "resumed")}) == 1


@pytest.mark.slow
@pytest.mark.parametrize(
    ("overrides", "silences"),
    [
        ([], True),
        (["quotas.weak=0"], False),
        (["loss.weak_weight=0"], False),
        (["dataset.weak_clips=0"], False),
        (["dataset.weak_clips=4"], False),
    ],
)
def test_clip_scores_silence_frames_only_where_tags_train_them(overrides, silences, tmp_path, command):
    arguments = [*QUICK, "dataset=synthetic", *TINY_CORPUS, "dataset.weak_clips=40", *overrides]
    command("train", *arguments, f"run_dir={tmp_path}")
    assert Detector.load(tmp_path).post_processing.silence_absent is silences


def test_a_file_is_read_again_only_after_a_change_and_damage_to_the_memory_is_harmless(tmp_path, monkeypatch):
    read, digest_of = [], digests.digest_of
    monkeypatch.setattr(digests, "digest_of", lambda path: read.append(path.name) or digest_of(path))
    paths = [tmp_path / name for name in "ab"]
    for path in paths:
        path.write_text(path.name)
    first = digests.digests_of(paths, tmp_path)
    assert digests.digests_of(paths, tmp_path) == first and sorted(read) == ["a", "b"]
    memory = tmp_path / "digests.bin"
    memory.write_bytes(memory.read_bytes()[:-5])
    assert digests.digests_of(paths, tmp_path) == digests.digests_of(paths, tmp_path) == first
    assert read[2:] == ["b"]


@pytest.mark.slow
def test_a_lost_inventory_or_lost_scores_lose_no_run(project):
    (project.run / "data/inventory.json").write_text("{")
    scores = (project.run / "metrics.json").read_text()
    (project.run / "metrics.json").write_text("")
    project.refuses(r"metrics\.json is damaged.*Delete .* and repeat the command")
    (project.run / "metrics.json").unlink()
    project.train()
    assert (project.run / "metrics.json").read_text() == scores
    project.label(project.rows[:-1])
    project.refuses("its clips, labels or audio differ")


@pytest.mark.slow
def test_a_stored_run_that_was_wrongly_silenced_is_scored_again(tmp_path, command):
    run = shutil.copytree(PROJECT / "tests/data/run_v2", tmp_path / "run")
    prepared = Preparation.of(RunConfig.parse(RunFolder(run).read_config() | {"run_dir": run, "cache_dir": tmp_path}))
    with pytest.raises(UserError, match=r"too few tags.*Delete .*metrics\.json"):
        has_finished(prepared)
    (run / "metrics.json").unlink()
    train(prepared.config)
    assert has_finished(prepared) and not Detector.load(run).post_processing.silence_absent


@pytest.mark.slow
def test_seeds_whose_tables_lay_elsewhere_share_a_row(project, tmp_path, command):
    project.run = tmp_path / "second"
    project.train("seed=2", f"dataset.events={shutil.copy(tmp_path / 'events.tsv', tmp_path / 'copy.tsv')}")
    assert "| fdy | 1 | 2 |" in command("report", tmp_path)
