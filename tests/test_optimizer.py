from types import SimpleNamespace

import pytest
import torch
from pytorch_lightning.callbacks import Timer

from mtl_sed import train
from mtl_sed.core.errors import UserError
from mtl_sed.reporting.curves import read_curves
from mtl_sed.training.optimizer import MOMENTUM, FittedSchedule, Muon, OptimizerSettings
from mtl_sed.training.schedule import progress
from tests.factories import make_config, make_network
from tests.test_training import tiny

FITTED = ["optimizer.fitted={rise:0.25,fall:0.5}", "optimizer.ramp_epochs=0", "trainer.log_every_n_steps=1"]


@pytest.mark.skipif(not hasattr(torch.optim, "Muon"), reason="this torch has no Muon to compare with")
@pytest.mark.parametrize("shape", [(24, 72), (72, 24)])
def test_muon_takes_pytorchs_steps_and_adamws_for_the_rest(shape):
    torch.manual_seed(0)
    start = [torch.randn(shape), torch.randn(5)]
    ours, theirs = ([torch.nn.Parameter(tensor.clone()) for tensor in start] for _ in range(2))
    optimizers = [
        Muon([{"params": ours[:1]}, {"params": ours[1:]}], 0.1, weight_decay=0.1),
        torch.optim.Muon(theirs[:1], 0.1, 0.1, MOMENTUM, adjust_lr_fn="match_rms_adamw"),
        torch.optim.AdamW(theirs[1:], 0.1, weight_decay=0.1),
    ]
    for _ in range(3):
        for one, other in zip(ours, theirs, strict=True):
            one.grad = torch.randn_like(one)
            other.grad = one.grad.clone()
        for optimizer in optimizers:
            optimizer.step()
    torch.testing.assert_close(ours[1], theirs[1])
    assert (ours[0] - theirs[0]).norm() < 0.03 * (theirs[0] - start[0]).norm()  # theirs is in bfloat16


def test_muon_leaves_the_first_layer_the_classifiers_and_the_vectors_to_adamw():
    network = make_network()
    groups = OptimizerSettings(name="muon", lr=1, ramp_epochs=0).build(network).param_groups
    group_of = {
        name: i
        for i, g in enumerate(groups)
        for name, p in network.named_parameters()
        if any(p is q for q in g["params"])
    }
    expected = {"blocks.0.conv.kernels": 0, "head.gru.weight_hh_l0": 0, "head.frames.weight": 1, "head.frames.bias": 2}
    assert {name: group_of[f"branches.events.{name}"] for name in expected} == expected
    assert group_of["shared.0.conv.weight"] == 1 and len(group_of) == len([*network.parameters()])


@pytest.mark.slow
def test_a_fitted_rate_follows_the_steps_and_cannot_train_on(tmp_path, quick_scoring):
    train(tiny(tmp_path, *FITTED, "trainer.max_epochs=2", "optimizer.lr=0.008"))
    rates = [*read_curves(tmp_path / "logs")["train/lr"].values()]
    assert rates == pytest.approx([0.002, 0.006, 0.008, 0.008, 0.007, 0.005, 0.003, 0.001])
    with pytest.raises(UserError, match="scheduled for a shorter run"):
        train(tiny(tmp_path, *FITTED, "trainer.max_epochs=3", "optimizer.lr=0.008"))
    assert (tmp_path / "metrics.json").exists()


@pytest.mark.slow
def test_a_fitted_rate_follows_the_clock(tmp_path, quick_scoring, monkeypatch):
    """Each step takes ten seconds."""
    clock = {"now": 0}
    monkeypatch.setattr("pytorch_lightning.callbacks.timer.time", type("Time", (), {"monotonic": lambda: clock["now"]}))
    monkeypatch.setattr(
        "mtl_sed.training.system.MultiTaskSystem.on_before_backward", lambda *_: clock.update(now=clock["now"] + 10)
    )
    train(tiny(tmp_path, *FITTED, "trainer.max_epochs=null", "trainer.max_time=00:00:01:20", "optimizer.lr=0.008"))
    rates = [*read_curves(tmp_path / "logs")["train/lr"].values()]
    assert rates == pytest.approx([0, 0.006, 0.008, 0.008, 0.007, 0.005, 0.003, 0.001], abs=1e-9)


def test_the_nearer_limit_sets_the_pace():
    trainer = SimpleNamespace(global_step=10, estimated_stepping_batches=100, callbacks=[Timer({"seconds": 100})])
    for seconds, expected in ((1, 0.105), (40, 0.42)):
        trainer.callbacks[0].load_state_dict({"time_elapsed": {"train": seconds}})
        assert progress(trainer) == pytest.approx(expected)
    assert FittedSchedule(rise=0, fall=0.5)(1.1) == 0


@pytest.mark.parametrize(
    ("limit", "expected"),
    [("seed=1", (6000, -1)), ("trainer.max_epochs=9000", (-1, 9000)), ("trainer.max_time=01:00:00:00", (-1, -1))],
)
def test_any_limit_replaces_the_recommended_steps_and_short_epochs_add_no_validations(limit, expected):
    given = make_config("experiment=recommended", "dataset=synthetic", limit).trainer.arguments()
    assert (given["max_steps"], given["max_epochs"]) == expected
    assert (given["check_val_every_n_epoch"], given["val_check_interval"]) == (None, 1000)
