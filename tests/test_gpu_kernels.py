"""The Triton kernels against the plain layers: on a GPU, and without one in Triton's interpreter."""

import copy

import pytest
import torch

from mtl_sed.nn.blocks import GatedPool
from mtl_sed.nn.dynamic_conv import FrequencyDynamicConv
from mtl_sed.nn.fast import backends
from mtl_sed.nn.fast.swap import use_fast_forms
from mtl_sed.nn.gru import BiGru
from tests.factories import DEVICES
from tests.processes import finish, start

pytestmark = pytest.mark.slow
ERRORS = {torch.float32: 2e-5, torch.float16: 4e-3, torch.bfloat16: 3e-2}


@pytest.fixture(params=DEVICES)
def device(request, monkeypatch):
    pytest.importorskip("triton")
    if request.param == "cpu":
        if torch.cuda.is_available():
            pytest.skip("Triton either interprets or compiles in one process, and there is a GPU")
        monkeypatch.setattr(backends, "suits_triton", lambda tensor: True)
    torch.manual_seed(0)
    with backends.using_triton():
        assert backends.suits_triton(torch.ones(1, device=request.param))
        yield request.param


def assert_near_plain(plain, x, dtype, device):
    """In outputs, gradients and running statistics, against float64 on the same rounded input."""
    results, x = [], x.to(device, dtype)
    fast, exact = use_fast_forms(copy.deepcopy(plain)).to(device), copy.deepcopy(plain).to(device, torch.float64)
    for layer, given in ((fast, x), (exact, x.double())):
        y = layer(given.requires_grad_())
        direction = torch.randn(y.shape, generator=torch.Generator().manual_seed(0)).to(y)
        statistics = [buffer for name, buffer in layer.named_buffers() if "running" in name]
        results.append([y, *torch.autograd.grad(y, [given, *layer.parameters()], direction), *statistics])
    for found, wanted in zip(*results, strict=True):
        assert (found - wanted).norm() <= ERRORS[dtype] * wanted.norm()


def dtypes(device):
    """The interpreter has no bfloat16."""
    return [torch.float16] if device == "cpu" else [torch.float16, torch.bfloat16]


@pytest.mark.parametrize(("channels", "frames", "pooling"), [(16, 71, (2, 2)), (40, 23, (3, 1)), (128, 9, (2, 1))])
def test_the_gate_equals_its_stock_layers(channels, frames, pooling, device):
    layer = GatedPool(channels, pooling, dropout=0, norm_momentum=0.1)
    layer.norm.weight.data.uniform_(0.5, 2)
    for dtype in dtypes(device):
        for is_training in (True, False):
            assert_near_plain(layer.train(is_training), 1 + torch.randn(3, channels, 5, frames), dtype, device)


@pytest.mark.parametrize(("channels", "frames"), [((16, 32), 70), ((3, 20), 5), ((80, 144), 33)])
def test_dynamic_convolution_weights_four_ordinary_ones(channels, frames, device):
    layer = FrequencyDynamicConv(*channels)
    layer.attention[-1].weight.data.normal_(0, 20)  # so that bands differ in spite of the temperature
    for dtype in dtypes(device):
        assert_near_plain(layer, torch.randn(2, channels[0], 3, frames), dtype, device)


def test_the_gru_equals_pytorchs(device):
    for units, frames in [(5, 4)] if device == "cpu" else [(5, 4), (32, 501), (40, 1), (128, 156)]:
        assert_near_plain(BiGru(3, units, 2), torch.randn(3, frames, 3), torch.float32, device)


def test_dropout_draws_the_cpus_masks_in_both_directions(device, monkeypatch):
    monkeypatch.setattr(torch.Tensor, "random_", lambda keys, top: keys.copy_(torch.arange(len(keys)) * 9**9 % top))
    layer, results = use_fast_forms(GatedPool(24, (2, 2), dropout=0.3, norm_momentum=0.1)), []
    y = torch.randn(3, 24, 5, 33).half()
    for given in (y.float(), y.to(device)):
        pooled = layer.to(given.device)(given.requires_grad_())
        results.append([each.float().cpu() for each in (pooled, *torch.autograd.grad(pooled.sum(), given))])
    torch.testing.assert_close(*results, rtol=0.01, atol=0.01)


@pytest.mark.parametrize(("capability", "kilobytes"), [(86, 99), (90, 227)], ids=["RTX 3090", "H100"])
def test_the_widest_kernels_compile_and_fit_a_cards_shared_memory(capability, kilobytes, tmp_path):
    pytest.importorskip("triton")
    job = start("-m", "tests.compile_for_card", capability, TRITON_INTERPRET="0", TRITON_CACHE_DIR=str(tmp_path))
    sizes = [int(line.split()[2]) for line in finish(job).splitlines() if line.startswith("shared")]
    assert len(sizes) == 9 and max(sizes) <= 1024 * kilobytes
