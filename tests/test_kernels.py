"""The CPU's kernels against PyTorch's layers."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from mtl_sed.nn.dynamic_conv import FrequencyDynamicConv
from mtl_sed.nn.gated_pool import GatedPool
from mtl_sed.nn.gru import BiGru
from mtl_sed.nn.layout import ChannelsLastConv
from tests.factories import DEVICES


def assert_same_function(found, expected, inputs):
    torch.testing.assert_close(found, expected)
    torch.testing.assert_close(*(torch.autograd.grad(side.sin().sum(), inputs) for side in (found, expected)))


def random_maps(*shape):
    return torch.randn(*shape, dtype=torch.float64, requires_grad=True)


@given(st.integers(1, 3), st.integers(2, 5), st.integers(1, 40), st.sampled_from([(1, 2), (3, 16), (16, 48), (80, 32)]))
def test_dynamic_convolution_weights_four_ordinary_ones_at_any_size(clips, bands, frames, channels):
    torch.manual_seed(0)
    layer, x = FrequencyDynamicConv(*channels).double(), random_maps(clips, bands, frames, channels[0])
    layer.attention[-1].weight.data.normal_(0, 20)  # so that bands differ in spite of the temperature
    weights = (layer.attention(x.mean(2).mT) / 31).softmax(1)
    outputs = [torch.conv2d(x.permute(0, 3, 1, 2), kernel.permute(3, 2, 0, 1), padding=1) for kernel in layer.kernels]
    expected = torch.einsum("kbcft,bkf->bftc", torch.stack(outputs), weights)
    assert_same_function(layer(x), expected, [x, *layer.parameters()])


@given(st.integers(1, 3), st.integers(1, 4), st.integers(1, 40), st.sampled_from([(32, 16), (48, 96), (128, 128)]))
def test_winograds_convolution_equals_pytorchs_at_any_size(clips, bands, frames, channels):
    torch.manual_seed(0)
    layer, x = ChannelsLastConv(*channels).double(), random_maps(clips, bands, frames, channels[0])
    expected = torch.conv2d(x.permute(0, 3, 1, 2), layer.weight, layer.bias, padding=1).permute(0, 2, 3, 1)
    assert_same_function(layer(x), expected, [x, *layer.parameters()])


def test_winograds_convolution_is_used_for_wide_layers_and_rounds_well_in_float32():
    torch.manual_seed(0)
    layer, x = ChannelsLastConv(512, 64, bias=False), torch.randn(1, 4, 50, 512).relu()
    found, exact = layer(x), layer.double()(x.double())
    assert found.grad_fn.name() == "WinogradConvBackward"
    assert (found - exact).norm() < 1e-5 * exact.norm()


def test_masks_and_results_do_not_depend_on_the_number_of_threads():
    torch.manual_seed(0)
    conv, pool, x = ChannelsLastConv(32, 32, bias=False), GatedPool(32, (2, 1), 0.5, 0.1), torch.randn(9, 4, 20, 32)
    gru, results, usual = BiGru(32, 16, 1), [], torch.get_num_threads()
    for threads in (1, 4):
        torch.set_num_threads(threads)
        torch.manual_seed(0)
        y = gru(pool(conv(x))[:, 0])
        results.append([y, *torch.autograd.grad(y.sin().sum(), [conv.weight, pool.linear.weight])])
    torch.set_num_threads(usual)
    torch.testing.assert_close(*results)


@given(st.integers(3, 7), st.integers(3, 200), st.integers(1, 150), st.integers(1, 3), st.integers(1, 3), st.booleans())
def test_the_fused_gate_equals_its_stock_layers_at_any_size(bands, frames, channels, by_bands, by_frames, training):
    torch.manual_seed(0)
    layer = GatedPool(channels, (by_bands, by_frames), dropout=0, norm_momentum=0.1).double().train(training)
    y = 2 + random_maps(2, bands, max(3, min(frames, 9000 // channels)), channels)
    assert_same_function(layer(y), layer.in_stock_layers(y), [y, *layer.parameters()])


@pytest.mark.parametrize(("dtype", "error"), [(torch.float32, 1e-6), (torch.bfloat16, 2**-8)])
def test_the_fused_gate_rounds_well_at_any_input_and_keeps_nan(dtype, error):
    layer = GatedPool(1, (1, 1), dropout=0, norm_momentum=0.1).eval()
    layer.norm.eps, layer.linear.weight.data[:], layer.linear.bias.data[:] = 0, 0, 1  # leaves the sigmoid alone
    y = torch.cat([torch.linspace(-20, 20, 9999), torch.tensor([-1e30, -100, 100, 1e30, torch.nan])]).to(dtype)
    found = layer(y.view(1, 1, -1, 1)).flatten().double()
    torch.testing.assert_close(found, y.double().sigmoid(), rtol=error, atol=1e-12, equal_nan=True)


def test_dropout_masks_are_independent_between_rows_and_neighbours():
    torch.manual_seed(0)
    kept = (GatedPool(8, (1, 1), 0.5, norm_momentum=0.1)(torch.randn(4, 8, 2000, 8)) != 0).flatten(2).flatten(0, 1)
    rows = torch.cat([kept, *(kept.roll(shift, 1) for shift in (1, 8, 512))]).float()
    assert (rows.corrcoef() - torch.eye(len(rows))).abs().max() < 0.045  # 5.7 deviations


@given(st.integers(1, 10), st.integers(1, 6), st.integers(1, 40), st.integers(1, 2))
def test_the_gru_equals_pytorchs(clips, frames, units, layers):
    torch.manual_seed(0)
    gru, x = BiGru(3, units, layers).double(), random_maps(clips, frames, 3)
    assert_same_function(gru(x), torch.nn.GRU.forward(gru, x)[0], [x, *gru.parameters()])


def test_gradients_follow_the_dropout_mask_and_cut_edges():
    layer = GatedPool(19, (2, 2), dropout=0.5, norm_momentum=0.1).double()

    def with_one_mask(y):
        torch.manual_seed(0)
        return layer(y)

    assert torch.autograd.gradcheck(with_one_mask, random_maps(2, 3, 71, 19), fast_mode=True)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("rate", [0.125, 0.5])
def test_dropout_hits_every_channel_at_its_rate_and_keeps_the_mean(rate, device):
    torch.manual_seed(0)
    y = torch.randn(4, 100, 100, 8, device=device)
    layer = GatedPool(8, (1, 1), rate, norm_momentum=0.1).to(device)
    dropped, again = layer(y), layer(y)
    layer.dropout = 0
    assert (dropped == 0).float().mean((0, 1, 2)).tolist() == pytest.approx([rate] * 8, abs=0.01)
    torch.testing.assert_close(dropped, (dropped != 0) * layer(y) / (1 - rate))
    assert not torch.equal(dropped, again)
