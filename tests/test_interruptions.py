"""Nothing is lost, whenever and however a run ends."""

import itertools
import os
import random
import resource
import signal
import sys
import threading
import time

import pytest
import torch

from mtl_sed.reporting.curves import read_curves
from mtl_sed.training import callbacks
from tests.processes import TINY, assert_same_run, checkpoint, fork, run_train, statuses, wait_for

pytestmark = pytest.mark.slow

RUN = [*TINY, "model.conv_dropout=0.5", "optimizer.ramp_epochs=3", "trainer.log_every_n_steps=1"]
EPOCHS = "trainer.max_epochs=6"


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    run = tmp_path_factory.mktemp("whole")
    assert statuses(fork(run_train, *RUN, EPOCHS, f"run_dir={run}")) == [0]
    return run


def saved_step(run):
    return checkpoint(run)["global_step"] if (run / "checkpoints/last.ckpt").exists() else 0


def train_until_killed(run, accesses, seconds):
    """The kill comes this long after the run has touched its folder so often, which spreads kills over its writes."""
    callbacks.SAVING_SHARE, countdown = 1, itertools.count(accesses, -1)

    def watch(event, arguments):
        if event in ("open", "os.rename") and str(arguments[0]).startswith(str(run)) and next(countdown) == 0:
            threading.Timer(seconds, os.kill, [os.getpid(), signal.SIGKILL]).start()

    sys.addaudithook(watch)
    run_train(*RUN, EPOCHS, f"run_dir={run}")


def test_30_kills_at_random_moments_lose_nothing(whole, tmp_path):
    draw, steps_at_kills = random.Random(0), []
    for number in itertools.count():
        run, kills = tmp_path / str(number), len(steps_at_kills) + 10  # the second run's reach its scoring
        while not (run / "metrics.json").exists():
            before = saved_step(run)
            accesses = draw.randrange(45 if number == 1 else 25) if len(steps_at_kills) < kills else -1
            (status,) = statuses(fork(train_until_killed, run, accesses, 10 ** draw.uniform(-4, -1)))
            assert status in (0, -signal.SIGKILL) and saved_step(run) >= before
            steps_at_kills += [saved_step(run)] if status else []
        assert_same_run(run, whole)
        assert read_curves(run / "logs")["train/loss"] == read_curves(whole / "logs")["train/loss"]
        if len(steps_at_kills) >= 30:
            break
    assert len(set(steps_at_kills)) > 3 and 24 in steps_at_kills, steps_at_kills


def test_sigterm_saves_the_step_that_was_reached(whole, tmp_path):
    process = fork(run_train, *RUN, EPOCHS, f"run_dir={tmp_path}")
    wait_for((tmp_path / "logs/version_0/metrics.csv").exists)
    process.terminate()
    assert statuses(process) == [128 + signal.SIGTERM]
    assert saved_step(tmp_path) == max(read_curves(tmp_path / "logs")["train/loss"])
    assert statuses(fork(run_train, *RUN, EPOCHS, f"run_dir={tmp_path}")) == [0]
    assert_same_run(tmp_path, whole)


def train_with_room_for(size, run):
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, size))  # a write past it fails as on a full disk
    with pytest.raises(SystemExit, match=r"error: .*File too large"):
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1), os.dup2(1, 2)
        run_train(*RUN, EPOCHS, f"run_dir={run}")


def test_a_full_disk_is_named_and_loses_nothing(whole, tmp_path):
    sizes = [100, 2500, 100_000, (whole / "checkpoints/last.ckpt").stat().st_size - 50_000]
    for size in sizes:  # the settings, the curves, the first checkpoint and a later, larger one
        assert statuses(fork(train_with_room_for, size, tmp_path)) == [0]
    assert 0 < saved_step(tmp_path) < 24
    assert statuses(fork(run_train, *RUN, EPOCHS, f"run_dir={tmp_path}")) == [0]
    assert_same_run(tmp_path, whole)


def test_a_finished_run_trains_on_under_higher_limits_and_keeps_its_results(whole, tmp_path, command):
    assert statuses(fork(run_train, *RUN, "trainer.max_epochs=2", "trainer.max_steps=6", f"run_dir={tmp_path}")) == [0]
    assert checkpoint(tmp_path)["selection"]["validated_step"] == 6
    first = (tmp_path / "metrics.json").read_text()
    with pytest.raises(SystemExit, match=r"finished run with other settings: trainer\.max_epochs was 2"):
        command("train", *RUN, "trainer.max_epochs=1", f"run_dir={tmp_path}")
    assert statuses(fork(run_train, *RUN, EPOCHS, f"run_dir={tmp_path}")) == [0]
    assert list(read_curves(tmp_path / "logs")["train/lr"]) == list(range(1, 25))
    assert min(checkpoint(tmp_path)["optimizer_states"][0]["state"][0]["step"], saved_step(tmp_path)) == 24
    assert (tmp_path / "earlier/max_epochs2_max_steps6/metrics.json").read_text() == first
    assert command("report", tmp_path).count("| demo") == 1
    torch.testing.assert_close(*(checkpoint(run)["state_dict"] for run in (tmp_path, whole)), rtol=0, atol=0)


def test_the_same_command_finds_its_run_without_run_dir(tmp_path, command, quick_scoring, monkeypatch):
    monkeypatch.chdir(tmp_path)
    outputs = [command("train", *TINY, "trainer.max_steps=1", f"optimizer.lr={lr}") for lr in (0.1, 0.2, 0.1)]
    assert ["Skipped" in output for output in outputs] == [False, False, True]
    assert "psds1_exact" in outputs[2]
    assert len(list(tmp_path.glob("runs/demo_alpha0.8_seed1_*/metrics.json"))) == 2


def train_until_warned(run, scontrol_folder):
    os.environ["PATH"] = f"{scontrol_folder}:{os.environ['PATH']}"
    run_train(*TINY, "trainer.max_epochs=1000", f"run_dir={run}")


@pytest.mark.parametrize(("stop", "requeues"), [(signal.SIGUSR1, True), (signal.SIGTERM, False)])
def test_a_slurm_job_requeues_when_warned_and_not_when_cancelled(stop, requeues, tmp_path):
    (tmp_path / "scontrol").write_text(f'#!/bin/sh\necho "$@" > {tmp_path}/called\n')
    (tmp_path / "scontrol").chmod(0o755)
    job = {"SLURM_JOB_ID": "7", "SLURM_ARRAY_JOB_ID": "7", "SLURM_ARRAY_TASK_ID": "2"}
    process = fork(train_until_warned, tmp_path / "run", tmp_path, **job)
    wait_for((tmp_path / "run/checkpoints/last.ckpt").exists)
    time.sleep(0.1)
    os.kill(process.pid, stop)
    assert statuses(process) == [128 + stop]
    assert [path.read_text() for path in tmp_path.glob("called")] == ["requeue 7_2\n"] * requeues
