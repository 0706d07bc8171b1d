"""Runs that a release stored must open, whole, in every later one."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from mtl_sed import Detector, train
from mtl_sed.core.errors import UserError
from mtl_sed.runs.config import RunConfig
from mtl_sed.runs.folder import RunFolder
from mtl_sed.runs.identity import identity
from mtl_sed.scoring.predictions import Predictions
from mtl_sed.training.checkpoint import read_checkpoint


@pytest.fixture(params=sorted((Path(__file__).parent / "data").glob("run_v*")), ids=lambda path: path.name)
def run(request, tmp_path):
    return RunFolder(shutil.copytree(request.param, tmp_path / "run"))


@pytest.mark.slow
def test_its_saved_scores_give_its_metrics(run, command, tmp_path):
    command("evaluate", f"run={run.path}", f"out={tmp_path}/out")
    found, stored = (json.loads(path.read_text()) for path in (tmp_path / "out/metrics.json", run.metrics))
    assert {key: found[key] for key in stored} == pytest.approx(stored)
    config = run.read_config()
    alpha = f"{config['alpha']:g}" if config["alpha"] else "learned"
    assert f"| {config['experiment']} | {alpha} | 1 |" in command("report", run.path)


def test_its_model_gives_its_scores(run, command, tmp_path, quick_scoring):
    stored = (run.test.folder / "scores.npz").rename(tmp_path / "scores.npz")
    command("evaluate", f"run={run.path}", f"out={tmp_path}/out")
    found = Predictions.load(tmp_path / "out/test/scores.npz")
    np.testing.assert_allclose(found.frames.values, Predictions.load(stored).frames.values, atol=2e-3)


def test_its_settings_are_those_that_this_release_would_store(run):
    stored = run.read_config()
    assert identity(RunConfig.parse(stored).model_dump(mode="json")) == identity(stored)


@pytest.mark.slow
def test_its_checkpoint_gives_its_model(run, cache_dir, quick_scoring):
    weights = run.model / "weights.safetensors"
    stored = weights.read_bytes()
    weights.unlink(), run.metrics.unlink()
    train(RunConfig.parse(run.read_config() | {"run_dir": run.path, "cache_dir": cache_dir}))
    assert weights.read_bytes() == stored


@pytest.mark.slow
def test_it_trains_on_with_its_optimiser(run, cache_dir, quick_scoring):
    settings = run.read_config() | {"run_dir": run.path, "cache_dir": cache_dir}
    settings["trainer"]["max_epochs"] += 1
    before = read_checkpoint(run.checkpoint)
    train(RunConfig.parse(settings))
    after = read_checkpoint(run.checkpoint)
    steps = max(state["step"] for state in after["optimizer_states"][0]["state"].values())
    assert steps == after["global_step"] > before["global_step"]


def test_its_weights_are_refused_once_half_of_them_are_lost(run):
    weights = run.model / "weights.safetensors"
    content = weights.read_bytes()
    weights.write_bytes(content[: len(content) // 2].ljust(len(content), b"\0"))
    with pytest.raises(UserError, match=r"weights\.safetensors is damaged"):
        Detector.load(run.path)


def test_saved_again_its_weights_are_refused_after_one_wrong_bit(run, tmp_path):
    Detector.load(run.path).save(tmp_path / "model")
    content = bytearray((tmp_path / "model/weights.safetensors").read_bytes())
    content[-4] ^= 1
    (tmp_path / "model/weights.safetensors").write_bytes(content)
    with pytest.raises(UserError, match="does not match its checksum"):
        Detector.load(tmp_path / "model")
