"""CNN14's weights, from a file with the published keys and shapes."""

import hashlib
import os
import shutil

import numpy as np
import pytest
import torch
from torch.nn import functional

from mtl_sed.core.errors import UserError
from mtl_sed.core.tasks import built_in_specs
from mtl_sed.datasets.desed import CLASSES
from mtl_sed.nn import pretrained
from mtl_sed.nn.network import Network
from mtl_sed.nn.pretrained import Cnn14Weights
from mtl_sed.training.initial import with_its_front_end
from tests.factories import make_config

WIDTHS = (64, 128, 256, 512, 1024, 2048)
NARROW = (4, 4, 8, 8, 8, 8)
NARROW_MODEL = ("model.shared.channels=[4,4,8,8,8,8]", "model.frame_head.gru_units=4")


def published_tensors(widths, window=512):
    def norm(name, size):
        tensors = {key: torch.rand(size) + 0.5 for key in ("weight", "bias", "running_mean", "running_var")}
        return {f"{name}.{key}": tensor for key, tensor in (tensors | {"num_batches_tracked": torch.tensor(9)}).items()}

    torch.manual_seed(0)
    tensors = {
        f"spectrogram_extractor.stft.conv_{part}.weight": torch.rand(window // 2 + 1, 1, window)
        for part in ("real", "imag")
    }
    tensors |= {"logmel_extractor.melW": torch.rand(window // 2 + 1, 64)} | norm("bn0", 64)
    for block, (before, after) in enumerate(zip((1, *widths), widths, strict=False), 1):
        for layer, channels in ((1, before), (2, after)):
            tensors[f"conv_block{block}.conv{layer}.weight"] = torch.randn(after, channels, 3, 3) / (3 * channels**0.5)
            tensors |= norm(f"conv_block{block}.bn{layer}", after)
    for name, size in (("fc1", widths[-1]), ("fc_audioset", 527)):
        tensors |= {f"{name}.weight": torch.rand(size, widths[-1]), f"{name}.bias": torch.rand(size)}
    return tensors


def saved(path, tensors):
    torch.save({"iteration": 1, "model": tensors, "sampler": {"queue": np.arange(3)}}, path)
    return path


def tagger(*overrides):
    config = make_config("experiment=tagger", "dataset.root=.", *overrides)
    network = Network(with_its_front_end(config), built_in_specs({"tags": CLASSES}))
    Cnn14Weights.get(config.pretrained, config.cache_dir).load_into(network)
    return network


@pytest.mark.slow
def test_the_full_tagger_has_the_published_size_and_computes_panns_convolutions(tmp_path):
    tensors = published_tensors(WIDTHS)
    network = tagger(f"pretrained={saved(tmp_path / 'cnn14.pth', tensors)}").eval()
    (tmp_path / "cnn14.pth").unlink()
    unused = sum(tensor.numel() for name, tensor in tensors.items() if name.startswith("fc"))
    assert sum(parameter.numel() for parameter in network.parameters()) + unused == 118_567_907

    def norm(x, name):
        return functional.batch_norm(
            x, *(tensors[f"{name}.{k}"] for k in ("running_mean", "running_var", "weight", "bias"))
        )

    mels = torch.rand(1, 64, 12) + 0.5
    x = norm(10 * mels.square().log10(), "bn0").mT[:, None]  # PANNs' layout: (clips, channels, time, frequency)
    for block in range(1, 7):
        for layer in (1, 2):
            x = functional.conv2d(x, tensors[f"conv_block{block}.conv{layer}.weight"], padding=1)
            x = norm(x, f"conv_block{block}.bn{layer}").relu()
        x = functional.avg_pool2d(x, (2, 2) if block <= 2 else (1, 2))
    found = network.shared(network.scaling(mels), audible=None)
    torch.testing.assert_close(found.mT, x, rtol=1e-3, atol=1e-3)


def test_the_32_khz_weights_bring_their_own_front_end(tmp_path):
    file = saved(tmp_path / "cnn14.pth", published_tensors(NARROW, window=1024))
    features = tagger(f"pretrained={file}", *NARROW_MODEL).settings.features
    assert (features.sample_rate, features.window_size, features.hop, features.highest_hz) == (32000, 1024, 320, 14000)
    with pytest.raises(UserError, match=r"model\.features must stay"):
        tagger(f"pretrained={file}", *NARROW_MODEL, "model.features.mel_scale=htk")


@pytest.mark.parametrize("key", ["bn0.running_var", "conv_block6.conv2.weight"])
def test_a_missing_or_misshapen_tensor_stops_the_run(key, tmp_path):
    tensors = published_tensors(NARROW)
    for changed in (tensors | {key: tensors[key][:1]}, {name: t for name, t in tensors.items() if name != key}):
        with pytest.raises(UserError, match=f"{key} are missing or of another shape"):
            tagger(f"pretrained={saved(tmp_path / 'cnn14.pth', changed)}", *NARROW_MODEL)


def test_a_file_that_holds_code_is_refused_and_not_run(tmp_path):
    class Code:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    with pytest.raises(UserError, match="not a PANNs checkpoint"):
        tagger(f"pretrained={saved(tmp_path / 'cnn14.pth', Code())}")
    assert not (tmp_path / "ran").exists()


def test_a_release_is_downloaded_once_and_only_kept_if_its_checksum_matches(server, tmp_path, monkeypatch):
    release = pretrained.RELEASES["cnn14_16k"]
    file = saved(tmp_path / "cnn14.pth", published_tensors(NARROW))
    monkeypatch.setattr(pretrained, "ADDRESS", server.url + "/{}?download=1")
    overrides = [*NARROW_MODEL, f"cache_dir={tmp_path}/cache"]
    with pytest.raises(UserError, match=r"could not be fetched.*can be put at"):
        tagger(*overrides)
    shutil.copy(file, server.folder / release.filename)
    with pytest.raises(UserError, match="does not match its checksum"):
        tagger(*overrides)
    monkeypatch.setitem(
        pretrained.RELEASES, "cnn14_16k", release._replace(sha256=hashlib.sha256(file.read_bytes()).hexdigest())
    )
    server.requests.clear()
    tagger(*overrides), tagger(*overrides)
    assert server.requests == ["/Cnn14_16k_mAP%3D0.438.pth?download=1"]
