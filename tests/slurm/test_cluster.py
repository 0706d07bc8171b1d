"""On a real Slurm: `make test-slurm`."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.factories import PROJECT
from tests.processes import TINY, assert_same_run, finish, start, wait_for

pytestmark = pytest.mark.skipif("MTL_SED_TEST_SLURM" not in os.environ, reason="needs `make test-slurm`")
RUN = [*TINY, "trainer.max_epochs=40", "trainer.check_val_every_n_epoch=10", "model.conv_dropout=0.5"]


def slurm(*command):
    path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    environment = os.environ | {"PATH": path}
    return subprocess.run([*map(str, command)], env=environment, capture_output=True, text=True, check=True).stdout


def sbatch(run, *options, overrides=RUN):
    script = [PROJECT / "examples/train.sbatch", *overrides, f"run_dir={run}"]
    return slurm("sbatch", "--parsable", f"--output={run}.log", *options, *script).strip()


def log_when_done(run):
    wait_for((run / "metrics.json").exists, 600)
    wait_for(lambda: not slurm("squeue", "--noheader"))
    return Path(f"{run}.log").read_text()


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    run = tmp_path_factory.mktemp("whole") / "run"
    sbatch(run)
    assert log_when_done(run).count("Training on 2 ranks") == 1
    return run


def test_a_sweep_with_two_tasks_a_job_and_a_requeue_in_mid_run(whole, tmp_path):
    arguments = ["-m", "hydra/launcher=slurm", "alpha=0.8,1", "trainer.devices=2", *RUN, f"sweep_dir={tmp_path}"]
    process, run = start("train.py", *arguments), tmp_path / "demo_alpha0.8_seed1"
    wait_for((run / "checkpoints/last.ckpt").exists)
    job = slurm("squeue", "--noheader", "--states=RUNNING", "--format=%i").strip()
    slurm("scancel", "--signal=USR2", job)  # as Slurm does when time is nearly up
    output = finish(process, seconds=900)
    assert len(re.findall(r"^demo_\S+ +finished", output, re.MULTILINE)) == 2 and "single-task baseline" in output
    log = (tmp_path / f"slurm/{job}/{job}_0_log.out").read_text()
    assert f"Requeueing job {job}" in log and re.search(r"Resuming after step \d+ on 2 ranks", log)
    assert_same_run(run, whole)


def test_a_pre_empted_job_saves_and_goes_on(whole, tmp_path):
    sbatch(tmp_path / "run")
    wait_for((tmp_path / "run/checkpoints/last.ckpt").exists)
    slurm("sbatch", "--partition=urgent", "--exclusive", "--output=/dev/null", "--wrap=true")
    log = log_when_done(tmp_path / "run")
    assert "Stopped by SIGTERM" in log and "Resuming after step" in log
    assert_same_run(tmp_path / "run", whole)


def test_a_job_that_is_out_of_time_requeues_itself(tmp_path):
    """Slurm warns a job up to a minute early, so here between its first and second minute."""
    overrides = [*RUN, "trainer.max_epochs=99999", "trainer.max_time=00:00:02:00"]
    sbatch(tmp_path / "run", "--time=3", "--signal=USR1@75", overrides=overrides)
    log = log_when_done(tmp_path / "run")
    assert "Stopped by SIGUSR1" in log and "Requeueing job" in log and "Resuming after step" in log
