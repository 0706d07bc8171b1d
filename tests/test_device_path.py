"""The branches that a GPU takes. Meta tensors have no values, so reading one, which would stall a GPU, raises."""

from contextlib import nullcontext

import pytest
import torch

from mtl_sed import MultiTaskSystem
from tests.factories import DEVICES, TINY_BATCH, TINY_CORPUS, make_config, make_data, on_tensors

EXPERIMENTS = [
    ["experiment=fdy_mtl", "model=small", "model.shared.time_pooling=[32]", "weighting=learned"],
    ["experiment=tut_mtl", "model.shared.time_pooling=[8,1,1]"],
    ["experiment=tagger", "model=cnn14_narrow", "pretrained=null"],
    ["experiment=recommended", "model.shared.time_pooling=[32]"],
]


@pytest.fixture
def device(request, monkeypatch):
    if request.param == "meta":  # which has no autocast, and no sampler for mixup's weights
        sample = torch._sample_dirichlet
        monkeypatch.setattr(torch, "autocast", lambda *_, **__: nullcontext())
        monkeypatch.setattr(torch, "is_autocast_enabled", lambda *_: False)
        monkeypatch.setattr(torch, "_sample_dirichlet", lambda weights: weights if weights.is_meta else sample(weights))
    yield request.param
    if request.param == "cuda":
        torch.cuda.set_sync_debug_mode("default")


@pytest.mark.parametrize("device", ["meta", DEVICES[1]], indirect=True)
@pytest.mark.parametrize("overrides", EXPERIMENTS, ids=lambda overrides: overrides[0])
@pytest.mark.slow
def test_a_step_reaches_every_weight_without_waiting_for_its_device(overrides, device):
    config = make_config(*overrides, "dataset=synthetic", *TINY_CORPUS, *TINY_BATCH)
    data = make_data(config)
    system = MultiTaskSystem.from_config(config, data).to(device)
    batch = on_tensors(lambda tensor: tensor.to(device), next(iter(data.train_dataloader())))
    if device == "cuda":
        torch.cuda.set_sync_debug_mode("error")
    system.training_step(batch, 0).backward()
    assert {weight.grad.device.type for weight in system.student.parameters()} == {device}
