import pytest
import torch

from mtl_sed.core.errors import UserError
from mtl_sed.core.tasks import built_in_specs
from mtl_sed.nn.network import Network
from tests.factories import make_batch, make_config, make_network

PAPERS_PARAMETERS = 2_770_884


def size(network):
    return sum(parameter.numel() for parameter in network.parameters())


def test_sharing_more_shrinks_the_auxiliary_branch_and_leaves_the_detector():
    networks = [make_network(f"model.shared_blocks={count}") for count in ("null", 1, 4, 7, "all")]
    assert {size(network.keeping(["events"])) for network in networks} == {PAPERS_PARAMETERS}
    default, one, four, seven, light = (size(network.branches["acc"]) for network in networks)
    assert default == one > four > seven > light == 2 * (256 + 1) * 4


@pytest.mark.slow
@pytest.mark.parametrize("count", [1, 2, "all"])
@pytest.mark.parametrize("model", ["small", "tonami"])
def test_every_task_trains_all_that_is_shared(model, count):
    settings = make_config(f"model={model}", f"model.shared_blocks={count}", "model.features.clip_seconds=2").model
    network = Network(settings, built_in_specs({"events": ("a", "b"), "acc": ("A",), "scene": ("x", "y")}))
    mels = make_batch([0, 0], bands=settings.features.bands).mels[..., : settings.features.clip_frames]
    outputs = network(mels, torch.ones(2, settings.clip_frames, dtype=torch.bool))
    assert outputs["events"].frames.shape == (2, settings.clip_frames, 2)
    assert len(network.shared) == (count if count != "all" else 4)
    for output in outputs.values():
        gradients = torch.autograd.grad(output.clip.sum(), [*network.shared.parameters()], retain_graph=True)
        assert gradients[0].any() and gradients[-1].any()


def test_more_blocks_than_there_are_is_refused():
    with pytest.raises(UserError, match="shared_blocks=4 is more than the 3 blocks"):
        make_config("model=tonami", "model.shared_blocks=4")
