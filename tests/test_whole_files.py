"""A user's test scores are those of `detect` on the whole test files, on a split that no model changes."""

import json

import numpy as np
import pytest
import soundfile

from mtl_sed import UserError
from mtl_sed.io.tables import write_table
from tests.factories import (
    RECORDINGS,
    TINY_BATCH,
    TINY_CORPUS,
    make_config,
    make_data,
    needs_recordings,
    write_noise,
    write_tones,
)

pytestmark = pytest.mark.slow

EVENT_COLUMNS = ("filename", "onset", "offset", "event_label")


def metrics_in(folder):
    return json.loads((folder / "metrics.json").read_text())


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    """Files of 7 s, whose events cross the cuts between clips of 2 s."""
    folder = tmp_path_factory.mktemp("tones")
    rows = write_tones(folder / "audio", files=10, seconds=7)
    write_table(folder / "events.tsv", EVENT_COLUMNS, rows)
    return folder, rows, ["dataset=custom", f"dataset.root={folder}/audio", f"dataset.events={folder}/events.tsv"]


@pytest.mark.parametrize("method", ["median", "boxes"])
def test_a_run_prints_what_detect_and_score_give(method, data, tmp_path, command):
    folder, rows, dataset = data
    run, recipe = tmp_path / "run", ["experiment=compact", "model.features.clip_seconds=2", "augment=none"]
    command("train", *recipe, *dataset, "trainer.max_steps=40", f"post_processing.method={method}", f"run_dir={run}")
    tested = [line.split()[0] for line in (run / "split.tsv").read_text().splitlines() if line.endswith("test")]
    command("detect", run, *(folder / "audio" / name for name in tested), "--out", tmp_path / "found.tsv")
    write_table(tmp_path / "truth.tsv", EVENT_COLUMNS, [row for row in rows if row[0] in tested])
    arguments = ["--reference", tmp_path / "truth.tsv", "--detections", tmp_path / "found.tsv", "--json"]
    scored = json.loads(command("score", *arguments))
    assert scored == pytest.approx({key: metrics_in(run)[key] for key in scored}, abs=1e-12)
    assert scored["collar_f1_micro"] > 0.5 and scored["clips_scored"] == len(tested)
    assert (run / "plots/example_3.png").exists()
    command("evaluate", run, f"out={tmp_path}/again")
    assert metrics_in(tmp_path / "again") == metrics_in(run)


def test_a_test_file_that_cannot_be_decoded_is_refused_before_training(tmp_path):
    write_table(tmp_path / "events.tsv", EVENT_COLUMNS, write_tones(tmp_path / "audio", files=4, seconds=2))
    write_table(tmp_path / "split.tsv", ["filename", "split"], [("f00.wav", "test")])
    soundfile.write(tmp_path / "audio/f00.wav", np.full(32000, np.nan), 16000, "FLOAT")
    given = [f"dataset.{table}={tmp_path}/{table}.tsv" for table in ("events", "split")]
    given += ["dataset=custom", f"dataset.root={tmp_path}/audio", "dataset.copies=bytes"]
    with pytest.raises(UserError, match=r"f00\.wav holds samples that are NaN"):
        make_data(make_config("experiment=compact", *given))


def test_sections_of_one_file_are_scored_whole(tmp_path, command, quick_scoring):
    write_noise(tmp_path / "audio/night.wav", seconds=50, rate=4000)
    write_table(
        tmp_path / "events.tsv", EVENT_COLUMNS, [("night", start + 1, start + 4, "owl") for start in range(0, 50, 5)]
    )
    dataset = ["dataset=custom", f"dataset.root={tmp_path}/audio", f"dataset.events={tmp_path}/events.tsv"]
    model = ["experiment=fdy", "model=small", "model.features.clip_seconds=2", "trainer.max_steps=1", *TINY_BATCH]
    command("train", *model, *dataset, "dataset.section_seconds=5", f"run_dir={tmp_path}/run")
    scored = {line.split("\t", 1)[1] for line in (tmp_path / "run/test/reference.tsv").read_text().splitlines()[1:]}
    assert scored == {"1.0\t4.0\towl"}
    command("evaluate", tmp_path / "run", f"dataset.root={tmp_path}/audio", f"out={tmp_path}/again")
    assert metrics_in(tmp_path / "again") == metrics_in(tmp_path / "run")


def test_any_model_is_scored_on_a_users_own_labels(data, tmp_path, command, quick_scoring):
    folder, rows, _ = data
    command("train", *TINY_CORPUS, *TINY_BATCH, "trainer.max_steps=1", f"run_dir={tmp_path}/run")
    write_table(tmp_path / "beeps.tsv", EVENT_COLUMNS, [(*row[:3], "beep") for row in rows])
    own = ["+dataset=custom", f"dataset.root={folder}/audio", f"dataset.events={tmp_path}/beeps.tsv"]
    command("evaluate", f"run={tmp_path}/run", *own, f"out={tmp_path}/out")
    assert metrics_in(tmp_path / "out")["clips_scored"] == 10
    with pytest.raises(SystemExit, match=r"add dataset\.root=DIR"):
        command("evaluate", f"run={tmp_path}/run", "dataset=custom")


@needs_recordings
def test_the_split_does_not_depend_on_the_model():
    def held_out(seconds):
        dataset = [f"dataset.root={RECORDINGS}/cattle/audio", f"dataset.events={RECORDINGS}/cattle/events.tsv"]
        corpus = make_config(
            "experiment=fdy", "dataset=custom", *dataset, f"model.features.clip_seconds={seconds}"
        ).read()
        return corpus.validation.files, corpus.test.files

    assert held_out(10) == held_out(3.2) == held_out(60) and all(held_out(10))
