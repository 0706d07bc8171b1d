"""Machines whose GPU does not work are played by one whose PyTorch counts a GPU that it cannot start."""

import os
from pathlib import Path

import pytest
import torch

from mtl_sed import Detector
from mtl_sed.core.devices import choose_device, computing_on
from mtl_sed.core.errors import UserError
from mtl_sed.nn import precision
from tests.factories import write_noise
from tests.processes import TINY

STORED_RUN = Path(__file__).parent / "data" / "run_v3"
OLD_DRIVER = "The NVIDIA driver on your system is too old (found version 12020). Please update your GPU driver"


@pytest.fixture
def driver(tmp_path, monkeypatch):
    program = tmp_path / "bin" / "nvidia-smi"
    program.parent.mkdir()
    program.write_text("#!/bin/sh\necho 'Tesla V100, 535.54'\necho 'Tesla V100, 535.54'\n")
    program.chmod(0o755)
    monkeypatch.setenv("PATH", f"{program.parent}:{os.environ['PATH']}")
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)


@pytest.fixture
def cuda_starts(driver, monkeypatch):
    """The attempts to start CUDA, each of which fails as on an old driver."""
    if not torch.backends.cuda.is_built() or torch.cuda.is_available():
        pytest.skip("it needs a CUDA build of PyTorch, and no GPU")
    attempts = []

    def start():
        attempts.append(1)
        raise RuntimeError(OLD_DRIVER)

    monkeypatch.setenv("PYTORCH_NVML_BASED_CUDA_CHECK", "1")  # as Lightning sets it
    monkeypatch.setattr(torch.cuda, "_device_count_nvml", lambda: 1)
    monkeypatch.setattr(torch._C, "_cuda_init", start)
    return attempts


def test_training_names_a_gpu_that_does_not_work_before_any_audio(cuda_starts, command, tmp_path):
    arguments = [*TINY, "trainer.max_steps=1", f"run_dir={tmp_path}/run", f"cache_dir={tmp_path}/cache"]
    message = r"GPU 0 \(this machine has Tesla V100 with driver 535\.54\) .*too old.*Install.*trainer\.accelerator=cpu"
    with pytest.raises(SystemExit, match=message):
        command("train", *arguments, "trainer.accelerator=auto")
    assert not (tmp_path / "cache").exists() and not (tmp_path / "run").exists()


@pytest.mark.slow
def test_the_cpu_never_touches_cuda(cuda_starts, command, tmp_path, quick_scoring):
    command("train", *TINY, "trainer.max_steps=1", "trainer.devices=auto", f"run_dir={tmp_path}/run")
    (tmp_path / "run/test/scores.npz").unlink()
    assert "psds1_exact" in command("evaluate", f"run={tmp_path}/run", "device=cpu")
    assert "take.wav" in command("detect", tmp_path / "run", write_noise(tmp_path / "take.wav"), "--device", "cpu")
    assert not cuda_starts


def test_detection_falls_back_to_the_cpu_unless_the_gpu_was_asked_for(cuda_starts, command, tmp_path):
    take = write_noise(tmp_path / "take.wav")
    assert command("detect", STORED_RUN, take) == command("detect", STORED_RUN, take, "--device", "cpu")
    with pytest.raises(SystemExit, match=r"too old.*add --device cpu"):
        command("detect", STORED_RUN, take, "--device", "cuda")
    with pytest.raises(UserError, match="GPU 1 was asked for, and PyTorch finds 1"):
        Detector.load(STORED_RUN, "cuda:1")
    with pytest.raises(SystemExit, match="tpu is not a device"):
        command("detect", STORED_RUN, take, "--device", "tpu")


def test_a_build_without_cuda_names_the_gpu_that_it_cannot_use(driver, monkeypatch):
    monkeypatch.setattr(torch.backends.cuda, "is_built", lambda: False)
    assert choose_device("auto", "").type == "cpu"
    with pytest.raises(UserError, match="built without CUDA, and cannot use Tesla V100"):
        choose_device("cuda", "")


def test_float32_is_exact_on_a_gpu_and_the_callers_setting_returns(tmp_path):
    with computing_on(torch.device("cuda")):
        assert not torch.backends.cudnn.allow_tf32
    detector, seen = Detector.load(STORED_RUN), []
    detector.network.register_forward_hook(lambda *_: seen.append(torch.backends.cudnn.allow_tf32))
    detector(write_noise(tmp_path / "take.wav"))
    assert seen == [False] and torch.backends.cudnn.allow_tf32


def test_bfloat16_is_judged_by_the_runs_own_card(monkeypatch):
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device: [(7, 0), (9, 0)][device.index])
    assert [precision.has_bfloat16(torch.device("cuda", index)) for index in (0, 1)] == [False, True]


@pytest.mark.skipif(not Path("/proc/cpuinfo").exists(), reason="it asks Linux for the CPU's features")
def test_bfloat16_is_chosen_only_on_a_cpu_that_has_it():
    flags = set(Path("/proc/cpuinfo").read_text().split())
    assert precision.has_bfloat16(torch.device("cpu")) == bool(flags & {"avx512_bf16", "amx_bf16"})
