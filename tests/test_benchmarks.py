"""The pack for an offline machine, the script that runs there, and the baselines' front end."""

import os
import shutil
import subprocess

import pytest
import torch

from benchmarks import pack
from benchmarks.textbook import MelSpectrogram
from tests.factories import PROJECT

# This plays `python` for gpu.sh. The part `hangs` leaves a child behind that would never end.
FAKE_PYTHON = """#!/bin/sh
echo "ran $*"
case "$*" in
  *fails) exit 3 ;;
  *hangs) (trap '' TERM; exec tail -f /dev/null) & wait ;;
  *sweep_dir*) for each; do case $each in sweep_dir=*) eval "$each" ;; esac; done
    mkdir -p "$sweep_dir/job/checkpoints" && touch "$sweep_dir/job/metrics.json" ;;
esac
"""


def test_the_textbooks_mels_are_torchaudios():
    transforms = pytest.importorskip("torchaudio").transforms
    theirs = transforms.MelSpectrogram(16000, 2048, hop_length=256, window_fn=torch.hamming_window, power=1)
    audio = torch.randn(2, 16000, generator=torch.Generator().manual_seed(0))
    torch.testing.assert_close(MelSpectrogram()(audio), theirs(audio), rtol=1e-4, atol=0)


def test_the_wheels_follow_from_the_projects_requirements():
    pyproject = """
        [project]
        dependencies = ["torch>=2.6", "torchlike", "PyTorch_Lightning", "wandb>=0.32", "brand-new>=1,<2"]
        optional-dependencies = { dev = ["hypothesis>=6", "mypy"] }
    """
    assert pack.requirements(pyproject) == ["torchlike", "brand-new>=1,<2", "hypothesis>=6"]


def test_a_pack_replaces_only_an_earlier_pack_and_stays_under_its_limit(tmp_path, monkeypatch):
    def make(out):
        monkeypatch.setattr("sys.argv", ["pack", str(tmp_path / "mine"), "--out", str(tmp_path / out)])
        pack.main()
        return {path.name for path in (tmp_path / out / "recordings").rglob("*.*")}

    monkeypatch.setattr(pack, "download_wheels", lambda listing, folder, *_: folder.mkdir())
    (tmp_path / "mine/audio").mkdir(parents=True)
    for name in ("audio/a.wav", "events.tsv", "split.tsv", "notes.txt"):
        (tmp_path / "mine" / name).write_bytes(bytes(1000))
    assert make("pack") == {"a.wav", "events.tsv", "split.tsv"}
    (tmp_path / "mine/audio/a.wav").rename(tmp_path / "mine/audio/b.wav")
    assert make("pack") == {"b.wav", "events.tsv", "split.tsv"}
    with pytest.raises(SystemExit):
        make("mine")
    monkeypatch.setattr(pack, "LIMIT_MB", 0.002)
    with pytest.raises(SystemExit, match="Name a smaller set"):
        make("pack")
    assert (tmp_path / "mine/notes.txt").exists() and (tmp_path / "pack/recordings/audio/b.wav").exists()


@pytest.fixture
def gpu_script(tmp_path):
    """Run a copy of gpu.sh that has no pack, and return its status and its log."""
    shutil.copytree(PROJECT / "benchmarks", tmp_path / "benchmarks")
    (tmp_path / "python").write_text(FAKE_PYTHON)
    (tmp_path / "python").chmod(0o755)

    def run(*arguments, **variables):
        environment = {"PATH": f"{tmp_path}:{os.environ['PATH']}", **variables}
        command = ["benchmarks/gpu.sh", "my results", *arguments]
        done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True, timeout=60)
        assert done.stdout == (tmp_path / "my results/log.txt").read_text()
        return done.returncode, done.stdout

    return run


@pytest.mark.slow
def test_a_part_that_fails_or_hangs_keeps_its_output_and_stops_no_other(gpu_script):
    status, log = gpu_script(PARTS="fails hangs step", PART_SECONDS="12")
    outcomes = [line.partition(" after")[0] for line in log.partition("=== summary\n")[2].splitlines()]
    assert outcomes == ["fails failed with status 3", "hangs was cut off", "step passed"]
    assert status == 1 and "ran -m benchmarks.run --only hangs" in log


@pytest.mark.slow
def test_a_desed_folder_gets_the_full_sweep_with_its_overrides(gpu_script, tmp_path):
    (tmp_path / "my desed").mkdir()
    _, log = gpu_script("my desed", "trainer.max_epochs=3", BENCHMARKS="scoring")
    parts = [line[4:] for line in log.splitlines() if line.startswith("=== ")]
    assert parts == ["smoke", "tests", "profile", "scoring", "desed", "summary"]
    sweep = log.partition("=== desed")[2]
    assert f"dataset.root='{tmp_path}/my desed' seed=1,2,3" in sweep and "trainer.max_epochs=3\n" in sweep
    shutil.unpack_archive(tmp_path / "my results/sweep.tar.gz", tmp_path / "sweep", filter="data")
    assert [path.name for path in (tmp_path / "sweep/job").iterdir()] == ["metrics.json"]
