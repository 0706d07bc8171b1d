import json

import pytest
import torch

from mtl_sed import Detector, train
from mtl_sed.core.errors import UserError
from mtl_sed.core.tasks import built_in_specs
from mtl_sed.nn.network import Network
from mtl_sed.nn.transfer import transfer
from tests.factories import TINY_BATCH, make_config, write_desed, write_noise, write_tut


@pytest.mark.parametrize("model", ["small", "tonami"])
def test_known_classes_keep_their_scores_wherever_they_now_stand(model):
    settings = make_config(f"model={model}", "model.features.clip_seconds=2").model
    trained = Network(settings, built_in_specs({"events": ("cat", "dog", "car")})).eval()
    trained.scaling.mean += 5
    network = Network(
        settings, built_in_specs({"events": ("bird", "car", "cat"), "acc": ("cat", "B"), "scene": ("a", "b")})
    ).eval()
    assert transfer(trained, network) == ["bird"]
    mels = torch.rand(1, settings.features.bands, settings.features.clip_frames)
    before, after = (net(mels, torch.ones(1, settings.clip_frames, dtype=bool)) for net in (trained, network))
    torch.testing.assert_close(after["events"].frames[..., 1:], before["events"].frames[..., [2, 0]])
    assert not torch.isclose(after["events"].frames[..., :1], before["events"].frames).all(1).any()
    torch.testing.assert_close(
        network.branches["acc"].head.gru.all_weights, trained.branches["events"].head.gru.all_weights
    )


@pytest.mark.slow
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

    with pytest.raises(UserError, match="which this run validates or tests on"):
        train(make_config(*tut, "dataset.fold=2", f"pretrained={first}", f"run_dir={tmp_path}/third"))
    with pytest.raises(
        UserError, match=r"needs the model= that it was trained with, which has model\.features\.hop=1024"
    ):
        train(make_config(*desed, "model=fdy_crnn", f"run_dir={tmp_path}/third"))


@pytest.mark.slow
def test_a_class_is_added_to_ones_own_data_on_the_earlier_runs_split(tmp_path, command, quick_scoring, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    files = [write_noise(tmp_path / f"audio/day {n % 2}/{n // 2}.wav", seed=n) for n in range(12)]
    labels = tmp_path / "Bob's labels.csv"
    labels.write_text("file,start,end,label\n" + "".join(f"{file},0.1,0.9,dog\n" for file in files))
    train = ["train", "experiment=fdy", "model=small", "trainer.max_steps=1", *TINY_BATCH, "dataset=custom"]
    train += ["dataset.root=~/audio", "dataset.events=~/Bob's labels.csv"]
    command(*train, "run_dir=~/first")
    learnt = json.loads((tmp_path / "first/run.json").read_text())["data"]["training_recordings"]
    labels.write_text(labels.read_text() + "".join(f"{tmp_path}/audio/{n}.wav,0.1,0.5,cat\n" for n in learnt[:3]))
    with pytest.raises(SystemExit, match=f"dataset.split={tmp_path}/first/split.tsv"):
        command(*train, "run_dir=~/second", "pretrained=~/first")
    command(*train, "run_dir=~/second", "pretrained=~/first", "dataset.split=~/first/split.tsv")
    assert (tmp_path / "second/split.tsv").read_text() == (tmp_path / "first/split.tsv").read_text()
    at_zero = command("detect", tmp_path / "second", files[0], "--threshold", "0")
    assert [line.split("\t")[1:] for line in at_zero.splitlines()[1:]] == [["0.0", "1.0", "cat"], ["0.0", "1.0", "dog"]]
