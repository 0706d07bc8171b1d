"""Training on a GPU: its feeds, which the CPU can check too, and its graphed step."""

import pytest
import torch
from pytorch_lightning import Callback, Trainer

from mtl_sed import MultiTaskSystem
from mtl_sed.data import feeds
from tests.factories import DEVICES, TINY_BATCH, TINY_CORPUS, make_config, make_data

on_a_gpu = pytest.mark.parametrize("device", DEVICES[1:])
FDY = ["experiment=fdy_mtl", "model=small", "model.frame_branch.block=dynamic", "model.conv_dropout=0.3"]
EXPERIMENTS = {
    "fdy": [*FDY, "weighting=learned"],
    "tut": ["experiment=tut_mtl", "model.shared.time_pooling=[8,1,1]"],
    "tagger": ["experiment=tagger", "model=cnn14_narrow", "pretrained=null", "quotas.unlabelled=2"],
    "recommended": ["experiment=recommended"],
}


def config_of(*overrides):
    return make_config("dataset=synthetic", *TINY_CORPUS, *TINY_BATCH, *overrides)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("feed", [feeds.Resident, feeds.Streamed])
def test_a_feed_gives_the_batches_of_its_set(feed, device):
    clips = make_data(config_of(*FDY, "dataset.strong_clips=30")).training
    indices = [[37, 0, 31, 0], *([index, 36] for index in range(20))]
    found = list(feed(clips, torch.device(device))(indices))
    torch.testing.assert_close(found, [clips[each] for each in indices], rtol=0, atol=0, check_device=False)
    assert {tensor.device.type for tensor in found[0].tensors()} == {device}


@pytest.mark.parametrize(("free", "feed"), [(10**9, "Resident"), (10**6, "Streamed")])
def test_a_set_stays_on_a_gpu_only_if_it_leaves_room(free, feed, monkeypatch):
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda device: (free, 10**10))
    monkeypatch.setattr(feeds, "Resident", lambda *_: "Resident")
    monkeypatch.setattr(feeds, "Streamed", lambda *_: "Streamed")
    assert feeds.feed_for(make_data(config_of(*FDY)).training, torch.device("cuda")) == feed


class Freezing(Callback):
    def on_train_batch_start(self, trainer, system, *_):
        system.student.shared.requires_grad_(trainer.global_step < 2)


def trained(overrides, replays, checkpoint=None, steps=5, **options):
    """The system's tensors, and its Trainer."""
    config = config_of(*overrides, "optimizer.ramp_epochs=1")
    system = MultiTaskSystem.from_config(config, data := make_data(config))
    quiet = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False, "num_sanity_val_steps": 0}
    options = {"precision": "bf16-mixed"} | quiet | options
    trainer = Trainer(accelerator="cuda", devices=1, max_steps=steps, enable_model_summary=False, **options)
    replays.clear()
    trainer.fit(system, data, ckpt_path=checkpoint)
    return system.state_dict(), trainer


@pytest.fixture
def replays(monkeypatch):
    counted, replay = [], torch.cuda.CUDAGraph.replay
    monkeypatch.setattr(torch.cuda.CUDAGraph, "replay", lambda graph: (counted.append(1), replay(graph)))
    yield counted
    torch.use_deterministic_algorithms(False)


@on_a_gpu
@pytest.mark.parametrize(
    ("experiment", "options"),
    [
        *((experiment, {}) for experiment in EXPERIMENTS),
        ("fdy", {"precision": "32-true", "accumulate_grad_batches": 2, "gradient_clip_val": 0.1}),
        ("fdy", {"deterministic": True}),
        ("fdy", {"precision": "16-mixed", "callbacks": [Freezing()]}),
    ],
)
def test_a_graph_takes_the_steps_that_python_takes(experiment, options, device, replays, monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "deterministic", True)
    graphed, _ = trained(EXPERIMENTS[experiment], replays, **options)
    assert len(replays) == 2 * 5 * options.get("accumulate_grad_batches", 1)
    eager, _ = trained([*EXPERIMENTS[experiment], "trainer.compile=false"], replays, **options)
    assert not replays
    torch.testing.assert_close(graphed, eager, rtol=0, atol=0)


@on_a_gpu
def test_a_graphed_run_resumes_bit_for_bit(device, replays, tmp_path):
    trained(FDY, replays, steps=3)[1].save_checkpoint(path := tmp_path / "last.ckpt")
    torch.testing.assert_close(trained(FDY, replays, path)[0], trained(FDY, replays)[0], rtol=0, atol=0)


@on_a_gpu
def test_a_users_own_class_is_graphed_only_if_asked(device, replays):
    own = [*FDY, "+model.sequence._target_=examples.conformer.Conformer"]
    trained(own, replays)
    assert not replays
    trained([*own, "trainer.compile=true"], replays)
    assert replays
