import json

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from mtl_sed import Detector
from mtl_sed.detector import score_clips
from mtl_sed.errors import UserError
from mtl_sed.features import MelMagnitudes, decibels
from mtl_sed.nn import precision
from mtl_sed.nn.dynamic_conv import FrequencyDynamicConv
from mtl_sed.nn.gated_pool import GatedPool
from mtl_sed.nn.gru import BiGru
from mtl_sed.nn.heads import FrameHead, FrameHeadSettings
from mtl_sed.scoring.postprocessing import PostProcessing
from tests.factories import DEVICES, make_batch, make_network


def make_detector(network):
    lengths = dict.fromkeys(network.classes["events"], 7)
    return Detector(
        network.keeping(["events"]), PostProcessing(median_frames=lengths, silence_absent=True, threshold=0.5)
    )


@pytest.mark.parametrize(("model", "parameters"), [("fdy_crnn", 2_770_884), ("crnn", 1_112_420)])
def test_saved_detector_has_the_published_size_and_the_full_networks_scores(model, parameters, tmp_path):
    network, batch = make_network(f"model={model}"), make_batch([0, 1], frames=20)
    network.scaling.mean += 3
    network(batch.mels, batch.audible)  # moves the batch-norm statistics off their initial values
    make_detector(network).save(tmp_path)
    detector = Detector.load(tmp_path)
    assert detector.parameter_count == parameters
    assert list(detector.network.branches) == ["events"]
    expected = network.eval()(batch.mels, batch.audible)["events"]
    torch.testing.assert_close(detector.network(batch.mels, batch.audible)["events"], expected, rtol=0, atol=0)


def test_ten_seconds_become_156_frames_of_64_ms():
    network = make_network().eval()
    mels = MelMagnitudes(network.settings.features)(torch.randn(1, 160_000))
    assert mels.shape == (1, 128, 626)
    assert network(mels, torch.ones(1, 156, dtype=torch.bool))["events"].frames.shape == (1, 156, 10)
    assert (network.settings.clip_frames, network.settings.frame_seconds) == (156, pytest.approx(0.064))


def test_decibels_are_of_magnitudes_and_limited():
    assert decibels(torch.tensor([0, 1, 10, 1e9]), (-50, 80)).tolist() == pytest.approx([-50, 0, 20, 80])


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("model", ["fdy_crnn", "crnn"])
def test_a_clips_scores_do_not_depend_on_its_batch(model, device):
    network, batch = make_network(f"model={model}").to(device).eval(), make_batch([0, 0, 0], frames=20)
    batch.mels[0] *= 1000
    batch.audible[2, 5:] = False
    together = score_clips(network, batch.mels, batch.audible)
    for clip in range(3):
        (alone,) = score_clips(network, batch.mels[[clip]], batch.audible[[clip]])
        np.testing.assert_allclose(alone.frames, together[clip].frames, atol=1e-5)
        np.testing.assert_allclose(alone.by_task["events"], together[clip].by_task["events"], atol=1e-5)
    assert [len(output.frames) for output in together] == [20, 20, 5]


def test_padding_has_no_say_in_a_clips_score():
    torch.manual_seed(0)
    settings = FrameHeadSettings(gru_units=4, gru_layers=1, hidden_units=None, attention=True)
    head, sequence = FrameHead(settings, settings.gru(4), classes=1, dropout=0), 5 * torch.randn(1, 10, 4)
    logits = head(sequence, torch.arange(10)[None] < 3)
    torch.testing.assert_close(logits.clip.sigmoid(), logits.frames[:, :3].sigmoid().mean(1))


@given(st.integers(1, 3), st.integers(2, 5), st.integers(1, 5), st.integers(1, 3))
def test_dynamic_convolution_weights_four_ordinary_ones_at_any_size(clips, bands, frames, channels):
    torch.manual_seed(0)
    layer = FrequencyDynamicConv(channels, 2).double()
    x = torch.randn(clips, bands, frames, channels, dtype=torch.float64, requires_grad=True)
    weights = (layer.attention(x.mean(2).mT) / 31).softmax(1)
    outputs = [torch.conv2d(x.permute(0, 3, 1, 2), kernel.permute(3, 2, 0, 1), padding=1) for kernel in layer.kernels]
    expected = torch.einsum("kbcft,bkf->bftc", torch.stack(outputs), weights)
    found, inputs = layer(x), [x, *layer.parameters()]
    torch.testing.assert_close(found, expected)
    torch.testing.assert_close(*(torch.autograd.grad(y.square().sum(), inputs) for y in (found, expected)))


@given(st.integers(3, 7), st.integers(3, 200), st.integers(1, 600), st.integers(1, 3), st.integers(1, 3), st.booleans())
def test_the_fused_gate_equals_its_stock_layers_at_any_size(bands, frames, channels, by_bands, by_frames, training):
    torch.manual_seed(0)
    layer = GatedPool(channels, (by_bands, by_frames), dropout=0, norm_momentum=0.1).double().train(training)
    y = (
        2 + torch.randn(2, bands, max(3, min(frames, 3000 // channels)), channels, dtype=torch.float64)
    ).requires_grad_()
    sides = layer(y), layer.in_stock_layers(y)
    torch.testing.assert_close(*sides)
    torch.testing.assert_close(*(torch.autograd.grad(side.sin().sum(), [y, *layer.parameters()]) for side in sides))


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


@given(st.integers(1, 3), st.integers(1, 6), st.integers(1, 4), st.integers(1, 2))
def test_the_gru_equals_pytorchs(clips, frames, units, layers):
    torch.manual_seed(0)
    gru, x = BiGru(3, units, layers).double(), torch.randn(clips, frames, 3, dtype=torch.float64, requires_grad=True)
    sides = gru(x), torch.nn.GRU.forward(gru, x)[0]
    torch.testing.assert_close(*sides)
    torch.testing.assert_close(*(torch.autograd.grad(side.sin().sum(), [x, *gru.parameters()]) for side in sides))


def test_gradients_follow_the_dropout_mask_and_cut_edges():
    layer = GatedPool(3, (2, 2), dropout=0.5, norm_momentum=0.1).double()

    def with_one_mask(y):
        torch.manual_seed(0)
        return layer(y)

    assert torch.autograd.gradcheck(with_one_mask, torch.randn(2, 3, 5, 3, dtype=torch.float64, requires_grad=True))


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


@pytest.mark.parametrize(
    ("flags", "expected"), [({"avx512_bf16": True}, True), ({"amx_bf16": True}, True), ({}, False)]
)
def test_bfloat16_is_chosen_only_where_it_is_native(flags, expected, monkeypatch):
    assert {"avx512_bf16", "amx_bf16"} <= set(
        torch.cpu.get_capabilities()
    ) or "avx2" not in torch.cpu.get_capabilities()
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"avx2": True} | flags)
    assert precision.has_bfloat16("cpu") is expected


@pytest.mark.parametrize(
    ("change", "message"),
    [({"format_version": 99}, "format version 99"), ({"_target_": "os.system"}, "_target_ is not a setting")],
)
def test_a_model_with_a_strange_description_is_refused(change, message, tmp_path):
    make_detector(make_network("model=small")).save(tmp_path)
    description = tmp_path / "detector.json"
    description.write_text(json.dumps(json.loads(description.read_text()) | change))
    with pytest.raises(UserError, match=message):
        Detector.load(tmp_path)


def test_cut_off_weights_are_named(tmp_path):
    make_detector(make_network("model=small")).save(tmp_path)
    weights = tmp_path / "weights.safetensors"
    weights.write_bytes(weights.read_bytes()[:-100])
    with pytest.raises(UserError, match=r"weights\.safetensors is damaged"):
        Detector.load(tmp_path)


def test_contrast_ignores_a_fixed_filter_and_the_padding():
    scaling, mels = make_network("model.contrast=true").scaling, make_batch([0]).mels + 0.01
    coloured = torch.nn.functional.pad(mels * torch.rand(128, 1).add(0.5), (0, 100))
    plain, padded = scaling(mels), scaling(coloured)
    torch.testing.assert_close(padded[:, :, :626, 1], plain[..., 1], atol=0.02, rtol=0)
    assert not padded[:, :, 626:, 1].any() and (padded[:, :, :626, 0] - plain[..., 0]).abs().max() > 1
