"""The commands as users type them."""

import json
import shutil
import subprocess
import sys

import pytest

from mtl_sed.datasets.desed import PARTS
from mtl_sed.scoring.predictions import Predictions
from tests.factories import PROJECT, TINY_BATCH, write_desed, write_desed_part, youtube_names


def python(*arguments):
    return subprocess.run([sys.executable, *map(str, arguments)], cwd=PROJECT, capture_output=True, text=True)


def metrics_in(folder):
    return json.loads((folder / "metrics.json").read_text())


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    run = tmp_path_factory.mktemp("demo")
    process = python("train.py", f"run_dir={run}")
    assert process.returncode == 0, process.stderr
    return run, process.stdout


@pytest.mark.slow
def test_the_demo_learns_and_shows_it(demo):
    run, output = demo
    assert metrics_in(run)["psds2"] >= 0.5
    assert all(text in output for text in ("clips/s", "psds2_exact", "siren", "psd_roc.png", "example_1.png"))
    assert (run / "plots/psd_roc.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.slow
def test_evaluate_needs_only_the_run_folder_and_its_export_scores_the_same(demo, tmp_path, command):
    run = shutil.copytree(demo[0], tmp_path / "moved")
    arguments = [f"run={run}", f"out={tmp_path}/out", f"export_scores={tmp_path}/scores", f"cache_dir={tmp_path}/cache"]
    process = python("evaluate.py", *arguments)
    assert "siren" in process.stdout, process.stderr
    assert metrics_in(tmp_path / "out") == metrics_in(run)
    assert not (tmp_path / "cache").exists()

    scored = command("score", "--reference", run / "test/reference.tsv", "--scores", tmp_path / "scores", "--json")
    for key in ("psds1", "psds2", "psds1_exact", "psds2_exact", "clips_scored"):  # Its F1 scores are those of paths.
        assert json.loads(scored)[key] == metrics_in(run)[key]
    dcase_reader = pytest.importorskip("sed_scores_eval.base_modules.io").read_sed_scores
    assert list(dcase_reader(tmp_path / "scores/test_0000.tsv"))[:3] == ["onset", "offset", "beep"]


@pytest.mark.slow
def test_desed_with_short_and_missing_test_clips(tmp_path, command):
    root, run = write_desed(tmp_path / "desed"), tmp_path / "run"
    (root / "audio" / PARTS["validation"].folder / youtube_names("valida", 1)[0]).unlink()
    arguments = ["experiment=fdy_mtl", "model=small", f"dataset.root={root}", "trainer.max_steps=2", *TINY_BATCH]
    command("train", *arguments, f"run_dir={run}")
    metrics = metrics_in(run)
    assert (metrics["clips_scored"], metrics["clips_listed"]) == (9, 10)
    assert Predictions.load(run / "test/scores.npz").frames.offsets.max() == 1.0
    assert "Alarm_bell_ringing" not in json.loads((run / "details.json").read_text())["per_class"]["collar_f1"]

    moved = root.rename(tmp_path / "moved")
    command("evaluate", f"run={run}", f"dataset.root={moved}", f"out={tmp_path}/again")
    of_the_detector = {key: value for key, value in metrics.items() if not key.startswith("acc_")}
    assert metrics_in(tmp_path / "again") == of_the_detector != metrics  # The saved model has no auxiliary branch.
    command("evaluate", f"run={run}", f"dataset.root={moved}", "dataset.test=public_eval", f"out={tmp_path}/public")
    assert metrics_in(tmp_path / "public")["clips_scored"] == 10
    assert metrics_in(run) == metrics

    write_desed_part(moved, "public_eval", youtube_names("strong", 3))
    with pytest.raises(SystemExit, match=r"was trained on .*, which the test set holds"):
        command("evaluate", f"run={run}", f"dataset.root={moved}", "dataset.test=public_eval")
    with pytest.raises(SystemExit, match="already holds files"):
        command("evaluate", f"run={run}", f"out={run}")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("alpha=1.5", r"alpha=1.5 must lie in (0, 1]"),
        ("alpha=0", "alpha=0 must lie in"),
        ("weighting.alpha=0.3", "write alpha=0.3"),
        ("alpha=high", "alpha=high"),
        ("alpah=0.5", "alpah"),
        ("+alpah=0.5", "alpah is not a setting"),
        ("+dataset.rot=1", "dataset.rot is not a setting"),
        ("trainer.max_epoch=2", "trainer.max_epoch"),
        ("experiment=fdy_mlt", "fdy_mlt"),
        ("experiment=fdy_mtl", "dataset.root is required"),
        ("experiment=fdy_mtl dataset.root=/no/such/place", "dataset.root=/no/such/place is not a DESED folder"),
        ("experiment=fdy dataset.root=. alpha=0.8", "experiment=fdy has none"),
        ("quotas.strong=0 quotas.weak=0", "no labelled training clips"),
        ("post_processing.median_frames=4", "post_processing.median_frames=4: a median filter's length must be odd"),
        ("trainer.max_time=10min", "trainer.max_time=10min"),
        ("model.features.bands=4", "features.bands=4"),
        ("tasks=[scene] alpha=1", "selection.metric=psds scores events, and the main task is scene"),
        ("dataset.root=.", "the built-in corpus has no root"),
        ("trainer.devices=0", "trainer.devices=0"),
        ("grouping=desed", "grouping puts in no group beep"),
    ],
)
def test_bad_settings_stop_early_and_are_named(arguments, message, tmp_path, command, capsys, monkeypatch):
    monkeypatch.setattr("sys.gettrace", lambda: None)  # under a debugger, Hydra shows tracebacks
    with pytest.raises(SystemExit) as stop:
        command("train", *arguments.split(), f"run_dir={tmp_path}/run")
    shown = f"{stop.value.code}\n{capsys.readouterr().err}"
    assert stop.value.code and message in shown and "Traceback" not in shown
    assert not (tmp_path / "run").exists()


def test_evaluate_names_a_folder_that_is_no_run(tmp_path, command):
    with pytest.raises(SystemExit, match="is not a run folder"):
        command("evaluate", f"run={tmp_path}")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("module", "unwanted"),
    [
        ("commands.cli", "torch numpy hydra"),
        ("commands.hydra.apps", "torch"),
        ("commands.score", "torch hydra"),
        ("commands.report", "torch hydra"),
        ("commands.check", "torch"),
        ("detection.detector", "pytorch_lightning hydra"),
        ("commands.ensemble, mtl_sed.commands.evaluate, mtl_sed.commands.inspect", "pytorch_lightning"),
        ("runs.steps", "psds_eval sed_eval"),
    ],
)
def test_a_layer_imports_nothing_heavier_than_it_needs(module, unwanted):
    process = python("-c", f"import sys, mtl_sed.{module}; print(*sys.modules)")
    assert f"mtl_sed.{module.partition(',')[0]}" in process.stdout.split()
    assert not set(unwanted.split()) & set(process.stdout.split())
