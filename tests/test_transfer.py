import json

import pytest
import torch

from mtl_sed import Detector
from mtl_sed.errors import UserError
from mtl_sed.nn.network import Network
from mtl_sed.nn.transfer import transfer
from mtl_sed.workflows.train import train
from tests.factories import TINY_BATCH, make_config, write_desed, write_tut


@pytest.mark.parametrize("model", ["small", "tonami"])
def test_known_classes_keep_their_scores_wherever_they_now_stand(model):
    settings = make_config(f"model={model}", "model.features.clip_seconds=2").model
    trained = Network(settings, {"events": ("cat", "dog", "car")}).eval()
    trained.scaling.mean += 5
    network = Network(settings, {"events": ("bird", "car", "cat"), "acc": ("cat", "B"), "scene": ("a", "b")}).eval()
    assert transfer(trained, network) == ["bird"]
    mels = torch.rand(1, settings.features.bands, settings.features.clip_frames)
    before, after = (net(mels, torch.ones(1, settings.clip_frames, dtype=bool)) for net in (trained, network))
    torch.testing.assert_close(after["events"].frames[..., 1:], before["events"].frames[..., [2, 0]])
    assert not torch.isclose(after["events"].frames[..., :1], before["events"].frames).all(1).any()
    torch.testing.assert_close(
        network.branches["acc"].head.gru.all_weights, trained.branches["events"].head.gru.all_weights
    )


def test_a_run_starts_from_another_but_never_from_one_that_knows_its_test_set(tmp_path, quick_scoring):
    short, first = ["model=small", *TINY_BATCH, "trainer.max_steps=1"], tmp_path / "first"
    tut = ["experiment=tut_event", f"dataset.root={write_tut(tmp_path / 'tut')}", *short]
    train(make_config(*tut, f"run_dir={first}"))
    desed = ["experiment=fdy_mtl", f"dataset.root={write_desed(tmp_path / 'desed')}", *short, f"pretrained={first}"]
    train(make_config(*desed, "optimizer.lr=1e-9", f"run_dir={tmp_path}/second"))
    before, after = (Detector.load(run).network for run in (first, tmp_path / "second"))
    torch.testing.assert_close(*([net.scaling.mean, net.shared[0].conv.weight] for net in (before, after)))
    learnt = [
        json.loads(path.read_text())["data"]["training_recordings"] for path in sorted(tmp_path.glob("*/run.json"))
    ]
    assert set(learnt[0]) < set(learnt[1])

    with pytest.raises(UserError, match="recordings that this run validates or tests on"):
        train(make_config(*tut, "dataset.fold=2", f"pretrained={first}", f"run_dir={tmp_path}/third"))
    with pytest.raises(
        UserError, match=r"needs the model= that it was trained with, which has model\.features\.hop=1024"
    ):
        train(make_config(*desed, "model=fdy_crnn", f"run_dir={tmp_path}/third"))
