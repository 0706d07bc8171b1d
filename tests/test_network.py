import json

import numpy as np
import pytest
import torch

from mtl_sed import Detector
from mtl_sed.core.errors import UserError
from mtl_sed.core.features import MelMagnitudes, decibels
from mtl_sed.core.tasks import Events, TaskSpec
from mtl_sed.detection.detector import score_clips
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
    head, sequence = FrameHead(settings, None, 4, Events.spec_for(["a"]), dropout=0), 5 * torch.randn(1, 10, 4)
    logits = head(sequence, torch.arange(10)[None] < 3)
    torch.testing.assert_close(logits.clip.sigmoid(), logits.frames[:, :3].sigmoid().mean(1))
    count = TaskSpec(classes=("0", "1", "2"), has_frames=True, is_exclusive=True, is_kept=False)
    found = FrameHead(settings, None, 4, count, dropout=0)(sequence, torch.arange(10)[None] < 3).probabilities(True)
    torch.testing.assert_close(found.clip, found.frames[:, :3].mean(1))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"format_version": 99}, "format version 99"),
        ({"_target_": "os.system"}, "_target_ is not a setting"),
        ({"format_version": 4, "classes": {"count": ["0"]}}, "its format has no task count"),
    ],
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
    torch.testing.assert_close(padded[:, 1, :, :626], plain[:, 1], atol=0.02, rtol=0)
    assert not padded[:, 1, :, 626:].any() and (padded[:, 0, :, :626] - plain[:, 0]).abs().max() > 1


@pytest.mark.parametrize("gain", [0.001, 30])
def test_any_gain_gives_the_same_input_and_ignores_padding(gain):
    scaling, mels = make_network("+model.any_gain=true", "model.contrast=true").scaling, make_batch([0, 0]).mels
    padded = torch.nn.functional.pad(gain * mels, (0, 50), value=1e-9)
    torch.testing.assert_close(scaling(padded)[..., :-50], scaling(mels), rtol=0, atol=1e-3)
    assert scaling(0 * mels).isfinite().all()
