"""The fast forms against the plain layers."""

import copy
import pickle

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from mtl_sed.core.features import FeatureSettings, MelMagnitudes
from mtl_sed.nn.blocks import GatedPool, MaxBlock, PaddedConv
from mtl_sed.nn.dynamic_conv import FrequencyDynamicConv
from mtl_sed.nn.fast.mels import FastMelMagnitudes
from mtl_sed.nn.fast.swap import FAST_FORMS, use_fast_forms, use_plain_forms
from mtl_sed.nn.gru import BiGru
from tests.factories import DEVICES, make_batch, make_network

BLOCK_KINDS = ["gated", "dynamic", "max", "cnn14"]


def assert_fast_equals_plain(plain, x):
    """In outputs, gradients and running statistics."""
    results = []
    for layer in (use_fast_forms(copy.deepcopy(plain)), plain):
        y = layer(x)
        statistics = [buffer for name, buffer in layer.named_buffers() if "running" in name]
        results.append((y, torch.autograd.grad(y.sin().sum(), [x, *layer.parameters()]), statistics))
    torch.testing.assert_close(*results)


def random_maps(clips, bands, frames, channels):
    return torch.randn(clips, channels, bands, frames, dtype=torch.float64, requires_grad=True)


def network_of(kind):
    """Wide enough for every fast form."""
    blocks = [f"model.{stack}.block={kind}" for stack in ("shared", "frame_branch")]
    return make_network("model=small", *blocks, "model.shared.channels=[32]", "model.head_dropout=0")


def step(network, dtype=torch.float32):
    batch = make_batch([0, 0], frames=3, bands=48)
    logits = network(batch.mels.to(dtype), torch.ones(2, 7, dtype=torch.bool))
    loss = sum(values.sin().sum() for outputs in logits.values() for values in outputs)
    return logits, torch.autograd.grad(loss, list(network.parameters()))


@pytest.mark.parametrize("kind", BLOCK_KINDS)
def test_a_network_is_the_same_in_both_forms(kind):
    fast = network_of(kind).double()
    plain = use_plain_forms(copy.deepcopy(fast))
    assert not {*map(type, fast.modules())} & FAST_FORMS.keys()
    assert not {*map(type, plain.modules())} & {*FAST_FORMS.values()}
    assert list(fast.state_dict()) == list(plain.state_dict())
    for is_training in (True, False):
        torch.testing.assert_close(*(step(each.train(is_training), torch.float64) for each in (fast, plain)))


@pytest.mark.parametrize("kind", BLOCK_KINDS)
@pytest.mark.slow
def test_fast_forms_survive_pickling_sync_batch_norm_and_float16(kind):
    network = network_of(kind)
    expected = step(network)
    torch.testing.assert_close(step(pickle.loads(pickle.dumps(network))), expected, rtol=0, atol=0)
    torch.testing.assert_close(step(torch.nn.SyncBatchNorm.convert_sync_batchnorm(copy.deepcopy(network))), expected)
    with torch.autocast("cpu", torch.float16):
        logits, gradients = step(network)
    torch.testing.assert_close(logits, expected[0], rtol=0, atol=0.02)
    assert all(gradient.isfinite().all() for gradient in gradients)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    ("channels", "kernel", "pooling"),
    [(1, (3, 1), (8, 1)), (1, (3, 3), (3, 2)), (2, (3, 1), (4, 1)), (2, (3, 3), (3, 2))],
)
def test_max_blocks_may_pool_before_their_relu(channels, kernel, pooling, device):
    torch.manual_seed(0)
    block = MaxBlock(PaddedConv(channels, 5, kernel), pooling, dropout=0, norm_momentum=0.1).to(device).double()
    block.norm.weight.data.normal_()  # some negative, which turns a maximum into a minimum
    for is_training in (True, False):
        assert_fast_equals_plain(block.train(is_training), random_maps(3, 16, 7, channels).to(device) + 2)


def test_equal_values_in_a_window_pass_on_one_gradient():
    torch.manual_seed(0)
    block = MaxBlock(PaddedConv(2, 20), (2, 2), dropout=0, norm_momentum=0.1).double()
    padded = random_maps(2, 8, 12, 2).detach().index_fill(3, torch.arange(4, 12), 1.0)
    assert_fast_equals_plain(block, padded.requires_grad_())


@given(st.integers(1, 3), st.integers(2, 5), st.integers(1, 40), st.sampled_from([(1, 2), (3, 16), (16, 48), (80, 32)]))
def test_dynamic_convolution_weights_four_ordinary_ones_at_any_size(clips, bands, frames, channels):
    torch.manual_seed(0)
    layer, x = FrequencyDynamicConv(*channels).double(), random_maps(clips, bands, frames, channels[0])
    layer.attention[-1].weight.data.normal_(0, 20)  # so that bands differ in spite of the temperature
    assert_fast_equals_plain(layer, x)


@given(st.integers(1, 3), st.integers(1, 4), st.integers(1, 40), st.sampled_from([(32, 16), (48, 96), (128, 128)]))
def test_winograds_convolution_equals_pytorchs_at_any_size(clips, bands, frames, channels):
    torch.manual_seed(0)
    layer, x = PaddedConv(*channels).double(), random_maps(clips, bands, frames, channels[0])
    assert_fast_equals_plain(layer, x)


def test_winograds_convolution_is_used_for_wide_layers_and_rounds_well_in_float32():
    torch.manual_seed(0)
    layer, x = use_fast_forms(PaddedConv(512, 64, bias=False)), torch.randn(1, 512, 4, 50).relu()
    found, exact = layer(x), layer.double()(x.double())
    assert found.grad_fn.next_functions[0][0].name() == "WinogradConvBackward"
    assert (found - exact).norm() < 1e-5 * exact.norm()


def test_masks_and_results_do_not_depend_on_the_number_of_threads():
    torch.manual_seed(0)
    conv, pool, x = PaddedConv(32, 32, bias=False), GatedPool(32, (2, 1), 0.5, 0.1), torch.randn(9, 32, 4, 20)
    gru, results, usual = BiGru(32, 16, 1), [], torch.get_num_threads()
    use_fast_forms(torch.nn.ModuleList([conv, pool, gru]))
    for threads in (1, 4):
        torch.set_num_threads(threads)
        torch.manual_seed(0)
        y = gru(pool(conv(x))[:, :, 0].mT)
        results.append([y, *torch.autograd.grad(y.sin().sum(), [conv.weight, pool.linear.weight])])
    torch.set_num_threads(usual)
    torch.testing.assert_close(*results)


@given(st.integers(3, 7), st.integers(3, 200), st.integers(1, 150), st.integers(1, 3), st.integers(1, 3), st.booleans())
def test_the_fused_gate_equals_its_stock_layers_at_any_size(bands, frames, channels, by_bands, by_frames, training):
    torch.manual_seed(0)
    layer = GatedPool(channels, (by_bands, by_frames), dropout=0, norm_momentum=0.1).double().train(training)
    y = 2 + random_maps(2, bands, max(3, min(frames, 9000 // channels)), channels)
    assert_fast_equals_plain(layer, y)


@pytest.mark.parametrize(("dtype", "error"), [(torch.float32, 1e-6), (torch.bfloat16, 2**-8)])
def test_the_fused_gate_rounds_well_at_any_input_and_keeps_nan(dtype, error):
    layer = use_fast_forms(GatedPool(1, (1, 1), dropout=0, norm_momentum=0.1)).eval()
    layer.norm.eps, layer.linear.weight.data[:], layer.linear.bias.data[:] = 0, 0, 1  # leaves the sigmoid alone
    y = torch.cat([torch.linspace(-20, 20, 9999), torch.tensor([-1e30, -100, 100, 1e30, torch.nan])]).to(dtype)
    found = layer(y.view(1, 1, 1, -1)).flatten().double()
    torch.testing.assert_close(found, y.double().sigmoid(), rtol=error, atol=1e-12, equal_nan=True)


def test_dropout_masks_are_independent_between_rows_and_neighbours():
    torch.manual_seed(0)
    layer = use_fast_forms(GatedPool(8, (1, 1), 0.5, norm_momentum=0.1))
    kept = (layer(torch.randn(4, 8, 8, 2000)) != 0).movedim(1, -1).flatten(2).flatten(0, 1)
    rows = torch.cat([kept, *(kept.roll(shift, 1) for shift in (1, 8, 512))]).float()
    assert (rows.corrcoef() - torch.eye(len(rows))).abs().max() < 0.045  # 5.7 deviations


@pytest.mark.parametrize("rate", [0.125, 0.5])
@pytest.mark.parametrize("view", [lambda x: x, lambda x: x.mT, lambda x: x[:, ::2], lambda x: x[:1].expand(99, -1)])
def test_stock_dropout_drops_each_value_on_its_own_at_its_rate_and_keeps_the_mean(rate, view):
    torch.manual_seed(0)
    x, layer = view(1 + torch.rand(301, 999)).requires_grad_(), use_fast_forms(torch.nn.Dropout(rate))
    kept = (y := layer(x)) != 0
    torch.testing.assert_close([y, *torch.autograd.grad(y.sum(), x)], [x * kept / (1 - rate), kept / (1 - rate)])
    both = [(kept & kept.roll(1, axis)).float().mean().item() for axis in (0, 1)]
    assert [kept.float().mean().item(), *both] == pytest.approx([1 - rate, *[(1 - rate) ** 2] * 2], abs=0.01)
    assert layer.eval()(x) is x


@given(st.integers(1, 10), st.integers(1, 6), st.integers(1, 40), st.integers(1, 2))
def test_the_gru_equals_pytorchs(clips, frames, units, layers):
    torch.manual_seed(0)
    x = torch.randn(clips, frames, 3, dtype=torch.float64, requires_grad=True)
    assert_fast_equals_plain(BiGru(3, units, layers).double(), x)


def test_gradients_follow_the_dropout_mask_and_cut_edges():
    layer = use_fast_forms(GatedPool(19, (2, 2), dropout=0.5, norm_momentum=0.1)).double()

    def with_one_mask(y):
        torch.manual_seed(0)
        return layer(y)

    assert torch.autograd.gradcheck(with_one_mask, random_maps(2, 3, 71, 19), fast_mode=True)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("rate", [0.125, 0.5])
def test_dropout_hits_every_channel_at_its_rate_and_keeps_the_mean(rate, device):
    torch.manual_seed(0)
    y = torch.randn(4, 8, 100, 100, device=device)
    layer = use_fast_forms(GatedPool(8, (1, 1), rate, norm_momentum=0.1)).to(device)
    dropped, again = layer(y), layer(y)
    layer.dropout.p = 0
    assert (dropped == 0).float().mean((0, 2, 3)).tolist() == pytest.approx([rate] * 8, abs=0.01)
    torch.testing.assert_close(dropped, (dropped != 0) * layer(y) / (1 - rate))
    assert not torch.equal(dropped, again)


@given(st.integers(1, 40), st.integers(16, 300), st.integers(1, 200), st.integers(1, 900), st.sampled_from([1, 2]))
def test_the_fast_mels_are_the_plain_ones(bands, window_size, hop, samples, power):
    sizes = {"sample_rate": 1000, "clip_seconds": 0.7, "window_size": window_size, "hop": hop, "bands": bands}
    band = {"lowest_hz": 20, "highest_hz": 450, "mel_scale": "htk", "db_range": (-50, 80)}
    features, waveform = FeatureSettings(window="hann", power=power, **sizes, **band), torch.randn(samples)
    torch.testing.assert_close(FastMelMagnitudes(features)(waveform), MelMagnitudes(features)(waveform))
