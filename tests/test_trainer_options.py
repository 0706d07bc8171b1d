"""Lightning's own options, from the config."""

import json
import signal

import pytest
import torch

from mtl_sed import MultiTaskSystem, UserError, train
from mtl_sed.core.settings import models_at
from mtl_sed.distributed.stopping import Stopped
from mtl_sed.reporting.curves import read_curves
from mtl_sed.runs.config import RunConfig
from mtl_sed.runs.identity import NEUTRAL
from mtl_sed.scoring.selection import SelectionSettings
from tests.processes import assert_same_run, checkpoint
from tests.test_training import at_step, tiny

pytestmark = pytest.mark.usefixtures("no_drawing")


@pytest.mark.slow
def test_clipping_bounds_the_gradient_that_the_optimiser_gets(tmp_path, monkeypatch):
    norms = []

    def watch(system, *_):
        norms.append(torch.nn.utils.get_total_norm([weight.grad for weight in system.student.parameters()]).item())

    monkeypatch.setattr(MultiTaskSystem, "on_train_batch_end", watch)
    train(tiny(tmp_path, "trainer.max_steps=2", "trainer.gradient_clip_val=0.001"))
    assert norms == pytest.approx([0.001] * 2, rel=1e-3)


@pytest.mark.slow
def test_accumulated_batches_make_one_step_which_a_signal_does_not_split(tmp_path, monkeypatch):
    overrides = ["trainer.accumulate_grad_batches=2", "trainer.max_steps=5", "trainer.log_every_n_steps=1"]
    overrides += ["trainer.accelerator=cpu", "trainer.check_val_every_n_epoch=null", "trainer.val_check_interval=3"]
    train(tiny(tmp_path / "whole", *overrides))
    assert checkpoint(tmp_path / "whole")["counts"] == {"steps": 5, "batches": 10}
    curves = read_curves(tmp_path / "whole/logs")
    assert (list(curves["train/loss"]), list(curves["validation/score"])) == ([1, 2, 3, 4, 5], [3, 5])
    with monkeypatch.context() as patch, pytest.raises(Stopped):
        at_step(patch, 2, lambda _: signal.raise_signal(signal.SIGTERM))
        train(tiny(tmp_path / "stopped", *overrides))
    assert checkpoint(tmp_path / "stopped")["counts"] == {"steps": 3, "batches": 6}
    train(tiny(tmp_path / "stopped", *overrides))
    assert_same_run(tmp_path / "stopped", tmp_path / "whole")
    assert read_curves(tmp_path / "stopped/logs")["validation/score"] == curves["validation/score"]


@pytest.mark.slow
def test_early_stopping_finishes_a_run_for_good(tmp_path, monkeypatch):
    monkeypatch.setattr(SelectionSettings, "scores", lambda *_: {"psds": 0.5})
    overrides = ["callbacks=[early_stopping,keep_best]", "callbacks.early_stopping.patience=2"]
    expected = train(tiny(tmp_path, *overrides))
    assert checkpoint(tmp_path)["global_step"] == 12
    kept = sorted(tmp_path.glob("logs/version_0/checkpoints/*.ckpt"))
    assert [MultiTaskSystem.load_from_checkpoint(path).steps for path in kept] == [4, 8, 12]
    with pytest.raises(UserError, match=r"callbacks\.early_stopping\.patience was 2"):
        train(tiny(tmp_path, *overrides, "callbacks.early_stopping.patience=3"))
    monkeypatch.setattr(MultiTaskSystem, "training_step", lambda *_: pytest.fail("it trained on"))
    assert train(tiny(tmp_path, *overrides, "trainer.max_epochs=99")) == expected


@pytest.mark.slow
@pytest.mark.parametrize(
    ("overrides", "steps", "validations"),
    [
        (["+trainer.limit_train_batches=1", "trainer.max_epochs=2"], 2, [1, 2]),
        (["trainer.val_check_interval=0.5", "trainer.max_epochs=1", "+trainer.num_sanity_val_steps=1"], 4, [2, 4]),
        (["+trainer.fast_dev_run=true"], 1, []),
        (["+trainer.limit_val_batches=0", "trainer.max_steps=1", "+trainer.enable_checkpointing=true"], 1, []),
        (["+trainer.profiler._target_=pytorch_lightning.profilers.SimpleProfiler", "trainer.max_steps=1"], 1, [1]),
        (["trainer.precision=16-mixed", "+trainer.gradient_clip_algorithm=value", "trainer.max_steps=1"], 1, [1]),
    ],
    ids=lambda value: value[0] if isinstance(value, list) and value and isinstance(value[0], str) else "",
)
def test_any_trainer_argument_gives_a_finished_run(overrides, steps, validations, tmp_path):
    assert "psds1_exact" in train(tiny(tmp_path, *overrides))
    assert json.loads((tmp_path / "validation/metrics.json").read_text())["step"] == steps
    assert list(read_curves(tmp_path / "logs")["validation/score"]) == validations


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("+trainer.detect_anomally=true", r"perhaps you meant \+trainer\.detect_anomaly=True"),
        ("+trainer.strategy=fastest", "Lightning refuses.*fastest"),
        ("+trainer.limit_train_batches=0.01", "Lightning refuses.*limit_train_batches"),
        ("+callbacks.mine._target_=collections.Counter", "Counter is not a subclass of Callback"),
    ],
)
def test_a_wrong_option_is_named(override, message, tmp_path):
    with pytest.raises(UserError, match=message):
        train(tiny(tmp_path, override))


@pytest.mark.slow
def test_a_wrong_option_leaves_a_finished_run_as_it_is(tmp_path):
    train(tiny(tmp_path, "trainer.max_steps=1"))
    with pytest.raises(UserError, match="Lightning refuses"):
        train(tiny(tmp_path, "trainer.max_steps=2", "+trainer.profiler=fastest"))
    assert (tmp_path / "metrics.json").exists() and not (tmp_path / "earlier").exists()


@pytest.mark.parametrize(("key", "value"), NEUTRAL.items())
def test_a_neutral_setting_is_its_classs_default(key, value):
    *parents, name = key.split(".")
    assert [
        model.model_fields[name].default for model in models_at(RunConfig, parents) if name in model.model_fields
    ] == [value]
