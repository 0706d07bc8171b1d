"""A user's own block, sequence model or network, and a user's own task in a stored model."""

import json
import sys
from importlib.util import find_spec

import numpy as np
import pytest
import torch
import torch.distributed as dist

from mtl_sed import Clip, Detector, UserError, train
from mtl_sed.core.features import MelMagnitudes
from mtl_sed.core.tasks import TaskSpec, built_in_specs
from mtl_sed.detection.detector import score_clips
from mtl_sed.distributed import ranks
from mtl_sed.nn.network import Network
from mtl_sed.nn.transfer import transfer
from mtl_sed.scoring.postprocessing import PostProcessing
from tests.factories import PROJECT, TINY_BATCH, TINY_CORPUS, make_config, write_noise
from tests.processes import fork, statuses

SEQUENCE, NETWORK = "+model.sequence._target_=", "+model.network._target_="
BLOCK, OWN = "+model.frame_branch.block._target_=", "tests.own_parts"
CONFORMER, RESIDUAL = f"{SEQUENCE}examples.conformer.Conformer", f"{BLOCK}examples.block.Residual"
DILATED = f"{NETWORK}examples.network.Dilated"
KEPT_TASK = ["tasks=[events,acc,scene,busy]", f"+task.busy._target_={OWN}.Busy"]
TASKS = built_in_specs({"events": "ab", "acc": "AB", "scene": "xy"})
MINE = """
import os
from pathlib import Path

from torch import nn

Path("imported").touch()


class Context(nn.Identity):
    pass
"""
needs_onnx = pytest.mark.skipif(not find_spec("onnxscript"), reason="the extra mtl-sed[onnx] is not installed")


def network_with(*overrides, tasks=TASKS):
    torch.manual_seed(0)
    return Network(make_config("experiment=demo", "model.features.clip_seconds=2", *overrides).model, tasks)


def logits_of(network, clips=slice(None), audible_frames=99):
    settings, generator = network.settings, torch.Generator().manual_seed(0)
    mels = torch.rand(3, *settings.input_shape[1:], generator=generator)[clips]
    return network(mels, (torch.arange(settings.clip_frames) < audible_frames).expand(len(mels), -1))


def saved(network, folder):
    post_processing = PostProcessing(median_frames={"a": 1, "b": 1}, silence_absent=False, threshold=0.5)
    Detector(network.keeping(network.kept_tasks), post_processing).save(folder)
    return folder


@pytest.fixture(autouse=True)
def in_the_checkout(monkeypatch):
    monkeypatch.chdir(PROJECT)


@pytest.mark.slow
@needs_onnx
@pytest.mark.parametrize(
    "overrides",
    [
        [CONFORMER, RESIDUAL, "optimizer.name=muon"],
        [DILATED, "+model.network.stride=4", "optimizer.name=muon", *KEPT_TASK],
    ],
    ids=["conformer and block", "network"],
)
def test_the_examples_train_detect_and_export(overrides, command, tmp_path, quick_scoring):
    run, audio = tmp_path / "run", write_noise(tmp_path / "noise.wav")
    tiny = ["tasks=[events,acc,scene]", *TINY_CORPUS, *TINY_BATCH, "trainer.max_steps=2"]
    train(make_config(*tiny, *overrides, f"run_dir={run}"))
    rows = command("detect", run, audio, "--threshold", "0", "--trust", "other,examples").splitlines()[1:]
    assert len(rows) == len(Detector.load(run, trust=["examples"]).classes)
    command("export", run, "--onnx", tmp_path / "model.onnx", "--trust", "examples", "--trust", "other")
    outputs = pytest.importorskip("onnxruntime").InferenceSession(tmp_path / "model.onnx").get_outputs()
    own = ["busy_scores"] if KEPT_TASK[0] in overrides else []
    assert [output.name for output in outputs] == ["frame_scores", "scene_scores", *own]


@pytest.mark.slow
@pytest.mark.parametrize(
    "overrides",
    [
        [f"{SEQUENCE}{OWN}.Tied"],
        [f"{SEQUENCE}{OWN}.Silencing", "model.shared_blocks=all"],
        [CONFORMER, "+model.sequence.width=8", "model.shared_blocks=all"],
        [RESIDUAL, "model.shared_blocks=2"],
        [RESIDUAL.replace("frame_branch", "shared")],
        [RESIDUAL.replace("frame_branch", "clip_branch")],
        [DILATED, "model.contrast=true", "model.clip_head.flatten=true"],
        [f"{NETWORK}{OWN}.Pooling", "+model.network.stride=3", "model.features.bands=5"],
    ],
)
def test_a_model_with_own_parts_is_stored_and_transferred_whole(overrides, tmp_path):
    network = network_with(*overrides)
    for weight in network.parameters():
        weight.data += 0.01  # so that it differs from a new one
    expected = logits_of(network.eval())
    assert expected["events"].frames.shape == (3, network.settings.clip_frames, 2)
    loaded = Detector.load(saved(network, tmp_path), trust=["examples", OWN]).network
    torch.testing.assert_close(logits_of(loaded), {task: expected[task] for task in ("events", "scene")})
    other = network_with(*overrides, tasks=built_in_specs({"events": "bca", "tags": "z"})).eval()
    assert transfer(loaded, other) == ["c"]
    torch.testing.assert_close(logits_of(other)["events"].frames[..., [2, 0]], expected["events"].frames)


@pytest.mark.parametrize("shared", ["null", "all"])
def test_a_sequence_model_is_told_which_frames_are_padding(shared):
    network = network_with(f"{SEQUENCE}{OWN}.Silencing", f"model.shared_blocks={shared}").eval()
    is_bias = logits_of(network, audible_frames=5)["events"].frames == network.branches["events"].head.frames.bias
    assert is_bias[:, 5:].all() and not is_bias[:, :5].any()


def test_trying_a_part_leaves_no_trace():
    noisy, silencing = (network_with(f"{SEQUENCE}{OWN}.{name}") for name in ("Noisy", "Silencing"))
    torch.testing.assert_close(noisy.state_dict(), silencing.state_dict(), rtol=0, atol=0)
    network = network_with(CONFORMER, RESIDUAL)
    assert all(module.training for module in network.modules())
    assert not any(buffer.any() for name, buffer in network.named_buffers() if "running_mean" in name)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ([f"{SEQUENCE}{OWN}.Halving"], r"of shape \(2, 8, 96\) .* in place of \(2, 16, features\)\. A sequence model"),
        ([f"{SEQUENCE}{OWN}.Pair"], "gave a value of type tuple"),
        ([f"{SEQUENCE}{OWN}.Narrow"], r"fails on a tensor of shape \(2, 16, 96\): RuntimeError"),
        ([f"{SEQUENCE}{OWN}.Locked"], "cannot be copied"),
        ([f"{SEQUENCE}{OWN}.Untracked"], "change the outputs for another.*track_running_stats=True"),
        ([f"{SEQUENCE}{OWN}.Busy"], "is not a subclass of Module"),
        ([CONFORMER, "+model.sequence.heads=5"], "cannot be made: .*divisible"),
        ([f"{BLOCK}{OWN}.Unpooled"], r"in place of \(2, 16, 12, 16\)\. A block"),
        ([f"{BLOCK}Residual"], r"model\.frame_branch\.block: give _target_=MODULE\.CLASS"),
        (["model.frame_branch.block=residual"], r"model\.frame_branch\.block=residual: choose one of gated"),
        ([f"{NETWORK}{OWN}.EventsAlone"], "gave a dict without acc, scene"),
        ([f"{NETWORK}{OWN}.Pooling", CONFORMER], "network replaces the blocks and the sequence model"),
        (["+model.network.stride=2"], r"model\.network: give _target_"),
    ],
)
def test_a_part_that_breaks_its_protocol_is_told_how(overrides, message):
    with pytest.raises(UserError, match=message):
        network_with(*overrides)


def normed_step():
    network = network_with(f"{SEQUENCE}{OWN}.UnusualNorms", RESIDUAL, "model.head_dropout=0").double()
    frames = ranks.gathered(logits_of(network, ranks.own())["events"].frames, 3)
    gradients = torch.autograd.grad(frames.sin().sum(), list(network.branches["events"].blocks.parameters()))
    statistics = [buffer for buffer in network.buffers() if buffer.is_floating_point()]
    return frames.detach(), [ranks.summed(gradient) / ranks.count() for gradient in gradients], statistics


def normed_step_as_rank(rank, folder):
    with ranks.joined(dist.FileStore(str(folder / "meeting"), 2), rank, 2, torch.device("cpu")):
        torch.save(normed_step(), folder / f"{rank}.pt")


@pytest.mark.slow
def test_a_users_batch_norms_see_the_whole_batch_on_any_number_of_ranks(tmp_path):
    assert statuses(*(fork(normed_step_as_rank, rank, tmp_path) for rank in range(2))) == [0, 0]
    torch.testing.assert_close(torch.load(tmp_path / "1.pt"), normed_step())


@pytest.mark.slow
@needs_onnx
def test_a_part_that_cannot_be_exported_is_named(command, tmp_path):
    saved(network_with(f"{SEQUENCE}{OWN}.Branching"), tmp_path)
    with pytest.raises(SystemExit, match=r"own_parts\.Branching cannot be exported to ONNX"):
        command("export", tmp_path, "--onnx", tmp_path / "model.onnx", "--trust", OWN)
    assert not list(tmp_path.glob("*onnx*"))


@pytest.fixture
def own_tasks(tmp_path):
    """A model with an exclusive and an independent clip task of the user's."""
    kinds = {"busy": True, "mood": False}
    own = {n: TaskSpec(classes=("p", "q"), has_frames=False, is_exclusive=kinds[n], is_kept=True) for n in kinds}
    return saved(network_with(tasks={"events": TASKS["events"], **own}), tmp_path / "model")


def test_a_kept_tasks_scores_are_pooled_over_windows_and_need_no_trust(own_tasks, command, tmp_path):
    detector, step = Detector.load(own_tasks), 14 * 2048  # The windows have 15 frames, and overlap by one.
    samples = np.random.default_rng(0).uniform(-0.9, 0.9, step + 15 * 2048) * np.geomspace(1e-4, 1, step + 15 * 2048)
    whole = detector(samples, 16000, float32=True).clip_scores
    windows = torch.stack([torch.tensor(np.pad(samples, (0, 1280))[start:][:32000]).float() for start in (0, step)])
    mels, audible = MelMagnitudes(detector.network.settings.features)(windows), torch.arange(16).expand(2, -1) < 15
    outputs = score_clips(detector.network, mels, audible)
    assert list(whole) == ["busy", "mood"]
    for task, pool in (("busy", np.mean), ("mood", np.max)):
        by_window = [output.by_task[task] for output in outputs]
        assert np.ptp(by_window, axis=0).max() > 1e-2
        assert list(whole[task].values()) == pytest.approx(pool(by_window, 0), abs=1e-3)

    audio = write_noise(tmp_path / "noise.wav", seconds=5)
    expected = detector(audio, float32=True).clip_scores
    (entry,) = json.loads(command("detect", own_tasks, audio, "--format", "json", "--float32"))
    predictions, _ = detector.predict_files([Clip(name="noise", audio=audio, recording="noise")])
    for task, scores in expected.items():
        assert entry[f"{task}_scores"] == pytest.approx(scores, abs=1e-4)
        assert predictions.clip_scores[task][0] == pytest.approx(list(scores.values()), abs=0.01)


@pytest.fixture
def model_of_mine(tmp_path, monkeypatch):
    """Its module `mine` has not been imported, and leaves the file `imported` when it is."""
    (tmp_path / "mine.py").write_text(MINE)
    monkeypatch.chdir(tmp_path)
    folder = saved(network_with(f"{SEQUENCE}mine.Context"), tmp_path / "model")
    del sys.modules["mine"]
    (tmp_path / "imported").unlink()
    yield folder
    sys.modules.pop("mine", None)


def test_a_users_module_is_imported_only_once_it_is_trusted(model_of_mine, command, tmp_path):
    audio = write_noise(tmp_path / "noise.wav")
    for trust in ([], ["min"], ["other"]):
        with pytest.raises(UserError, match="--trust mine"):
            Detector.load(model_of_mine, trust=trust)
    with pytest.raises(SystemExit, match="--trust mine"):
        command("detect", model_of_mine, audio)
    assert not (tmp_path / "imported").exists()
    assert command("detect", model_of_mine, audio, "--trust", "mine").startswith("filename")
    assert (tmp_path / "imported").exists()


@pytest.mark.parametrize("place", ["sequence", "network", "block", "argument"])
@pytest.mark.parametrize("target", ["os.system", "mine.os.system"])
def test_trust_in_one_module_lets_no_other_code_run(target, place, model_of_mine, tmp_path):
    call = {"_target_": target, "command": "touch ran"}
    stored = json.loads((model_of_mine / "detector.json").read_text())
    stored["network"] |= {
        "sequence": {"sequence": call},
        "network": {"sequence": None, "network": call},
        "block": {"shared": stored["network"]["shared"] | {"block": call}},
        "argument": {"sequence": {"_target_": "mine.Context", "options": [{"deep": call}]}},
    }[place]
    (model_of_mine / "detector.json").write_text(json.dumps(stored))
    with pytest.raises(UserError, match=f"uses {target}, and loading it runs that code"):
        Detector.load(model_of_mine, trust=["mine"])
    assert not (tmp_path / "ran").exists()
