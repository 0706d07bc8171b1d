"""The wheel, installed away from the checkout. It shares this environment's dependencies, and nothing else."""

import shutil
import subprocess
import sys
import sysconfig

import pytest

from tests.factories import PROJECT, write_noise
from tests.processes import TINY


@pytest.mark.slow
def test_the_wheel_trains_sweeps_and_detects(tmp_path):
    def run(*command):
        done = subprocess.run([*map(str, command)], cwd=tmp_path, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    source = tmp_path / "source"
    for folder in ("mtl_sed", "conf"):
        shutil.copytree(PROJECT / folder, source / folder, ignore=shutil.ignore_patterns("__pycache__"))
    for file in ("pyproject.toml", "README.md"):
        shutil.copy(PROJECT / file, source)
    sources = {path.relative_to(source) for path in source.glob("mtl_sed/**/*.py")}
    run(sys.executable, "-m", "pip", "wheel", "--no-deps", "--no-index", "--no-build-isolation", source)
    shutil.rmtree(source)
    run(sys.executable, "-m", "venv", "--without-pip", "env")
    (site,) = tmp_path.glob("env/lib/*/site-packages")
    run(sys.executable, "-m", "pip", "--python", "env/bin/python", "install", "--no-deps", *tmp_path.glob("*.whl"))
    assert all((site / path).exists() for path in sources)
    (site / "dependencies.pth").write_text(sysconfig.get_path("purelib"))  # whose own .pth files are not read

    (tmp_path / "mine/experiment").mkdir(parents=True)
    (tmp_path / "mine/experiment/mine.yaml").write_text(
        "# @package _global_\ndefaults: [demo, _self_]\ntasks: [events, acc]"
    )
    arguments = ["--config-dir", "mine", "experiment=mine", *TINY, "trainer.max_steps=1", "sweep_dir=sweep"]
    assert "single-task baseline" in run("env/bin/mtl-sed", "train", "-m", *arguments, "alpha=0.5,1")
    assert "take.wav" in run(
        "env/bin/mtl-sed", "detect", "sweep/mine_alpha0.5_seed1", write_noise(tmp_path / "take.wav")
    )
