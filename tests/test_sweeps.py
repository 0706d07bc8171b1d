"""Sweeps, as real processes."""

import os
import re
import signal
import threading
from pathlib import Path

import pytest

from mtl_sed.commands.sweep import Sweep
from mtl_sed.core.errors import UserError
from mtl_sed.distributed.gpus import claimed_gpus, jobs_that_fit
from tests.factories import PROJECT, write_tut
from tests.processes import TINY, assert_same_run, checkpoint, finish, fork, run_train, start, statuses, wait_for


def job_of(sweep_process):
    """The child of the sweep's fork server."""

    def children(pid):
        return Path(f"/proc/{pid}/task/{pid}/children").read_text().split()

    (job,) = (job for child in children(sweep_process.pid) for job in children(child))
    return int(job)


def table_of(output):
    return dict(re.findall(r"^(demo_\S+) +(finished|skipped|failed)", output, re.MULTILINE))


@pytest.mark.slow
def test_failed_and_killed_jobs_stop_no_other_and_the_same_command_finishes_the_sweep(tmp_path):
    arguments = [PROJECT / "train.py", "alpha=1.5,0.5,1", "-m", *TINY, "trainer.max_epochs=5"]
    process = start(*arguments, cwd=tmp_path)
    (error,) = wait_for(lambda: list(tmp_path.glob("sweeps/alpha_*/errors/demo*.txt")))
    sweep = error.parents[1]
    assert "Traceback" in error.read_text() and "alpha=1.5 must lie in" in error.read_text()
    wait_for((sweep / "demo_alpha0.5_seed1/logs").exists)
    os.kill(job_of(process), signal.SIGKILL)
    output = finish(process, status=1)
    assert list(table_of(output).values()) == ["failed", "failed", "finished"]
    assert "2 of 3 jobs did not finish" in output and "Traceback" not in output
    assert "SIGKILL" in (sweep / "errors/demo_alpha0.5_seed1.txt").read_text()

    output = finish(start(*arguments, cwd=tmp_path), status=1)
    assert list(table_of(output).values()) == ["failed", "finished", "skipped"]
    assert "Skipped, since it has finished" in output and "Against the single-task baseline" in output
    assert [path.name for path in sweep.glob("errors/*")] == [error.name]
    assert statuses(fork(run_train, *TINY, "trainer.max_epochs=5", "alpha=0.5", f"run_dir={tmp_path}/alone")) == [0]
    assert_same_run(sweep / "demo_alpha0.5_seed1", tmp_path / "alone")


@pytest.mark.slow
@pytest.mark.parametrize(("send", "stop"), [(os.killpg, signal.SIGINT), (os.kill, signal.SIGKILL)])
def test_a_stopped_sweep_leaves_no_process_behind(send, stop, tmp_path):
    process = start("train.py", "-m", "seed=1,2", *TINY, "trainer.max_epochs=9999", f"sweep_dir={tmp_path}")
    wait_for((tmp_path / "demo_alpha0.8_seed1/checkpoints/last.ckpt").exists)
    send(process.pid, stop)
    assert "Traceback" not in finish(process, status=130 if stop == signal.SIGINT else -stop)
    assert checkpoint(tmp_path / "demo_alpha0.8_seed1")["global_step"] >= 4
    assert not (tmp_path / "demo_alpha0.8_seed2").exists()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("send", "stop", "seeds", "workers"), [(os.killpg, signal.SIGINT, "1,2", 3), (os.kill, signal.SIGTERM, "1,2,3", 2)]
)
def test_jobs_side_by_side_save_their_step_when_the_sweep_is_stopped(send, stop, seeds, workers, tmp_path):
    """No epoch ends, so only the stop saves a checkpoint. One sweep has an idle worker, and one a waiting job."""
    pool = ["hydra/launcher=gpus", f"hydra.launcher.n_jobs={workers}", f"sweep_dir={tmp_path}"]
    waiting = ["+callbacks.wait._target_=tests.own_parts.WaitingForStop", f"+callbacks.wait.folder={tmp_path}"]
    process = start("train.py", "-m", f"seed={seeds}", *TINY, *pool, *waiting)
    wait_for(lambda: len(list(tmp_path.glob("waiting*"))) == 2)
    assert not any(tmp_path.glob("*/checkpoints/last.ckpt"))
    send(process.pid, stop)
    output = finish(process, status=128 + stop)
    assert "Traceback" not in output and output.count("The same command goes on") == 1
    assert [checkpoint(run)["global_step"] for run in tmp_path.glob("demo*")] == [2, 2]


@pytest.mark.slow
def test_jobs_run_side_by_side_each_on_a_gpu_of_its_own_and_no_run_trains_twice(tmp_path):
    """At alpha=1 the grouping is unused. The run with a rate of 0.01 has finished before, under another name."""
    sweep, common = tmp_path / "données (1) lr=1", [*TINY, "trainer.max_steps=1", "alpha=1"]
    assert statuses(fork(run_train, *common, f"run_dir={sweep}/0_demo_alpha1_seed1")) == [0]
    arguments = ["-m", *common, "trainer.accelerator=auto", "optimizer.lr=0.1,0.01", "grouping=auto,random"]
    gpus = {"CUDA_VISIBLE_DEVICES": "98,99", "TMPDIR": str(tmp_path)}  # no machine has them, so jobs use the CPU
    output = finish(start("train.py", *arguments, "hydra/launcher=gpus", f"sweep_dir={sweep}", **gpus))
    outcomes = sorted(("lr0.1" in job, status) for job, status in table_of(output).items())
    assert outcomes == [(False, "skipped"), (False, "skipped"), (True, "finished"), (True, "skipped")]
    assert len(list(sweep.glob("demo*"))) == 1
    assert sorted(re.findall(r"Job [01] has GPU (\d+)", output)) == ["98", "99"]


def test_jobs_share_gpus_evenly_if_asked(tmp_path, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "3,4")
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    with claimed_gpus(1, 2) as first, claimed_gpus(2, 2) as second, claimed_gpus(1, 2) as third:
        assert (first, second, third) == (["3"], ["4", "3"], ["4"])
    assert jobs_that_fit(1, 3) == 6


def test_a_job_waits_until_all_its_gpus_are_free(tmp_path, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "3, 4,5")
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    claims = []

    def claim_two():
        with claimed_gpus(2) as gpus:
            claims.append(gpus)

    waiting = threading.Thread(target=claim_two)
    with claimed_gpus(2) as first:
        waiting.start()
        waiting.join(0.2)
        with claimed_gpus(1) as second:
            assert (first, second, claims) == (["3", "4"], ["5"], [])
    waiting.join()
    assert claims == [["3", "4"]]
    with pytest.raises(UserError, match="4 GPUs, and 3 are visible"), claimed_gpus(4):
        pass


def test_jobs_are_named_by_what_is_swept():
    config = {"experiment": "tut_mtl", "alpha": 1e-3, "seed": 2, "dataset": {"fold": 3}}
    sweep = Sweep(Path(), ["alpha", "dataset.root", "model", "optimizer.lr"], "")
    names = [
        sweep.job_name(config, {"model": "small", "optimizer.lr": "1e-3", "dataset.root": root})
        for root in ("../a b", "../a/b")
    ]
    assert len(set(names)) == 2
    assert all(re.fullmatch(r"tut_mtl_alpha0.001_seed2_fold3_root-..-a-b-\w+_model-small_lr1e-3", n) for n in names)


@pytest.mark.slow
def test_a_finished_run_on_other_labels_is_not_taken_for_this_one(tmp_path, command, quick_scoring):
    arguments = ["experiment=tut_mtl", "model=small", "quotas.strong=2", "trainer.max_steps=1", f"run_dir={tmp_path}/r"]
    command("train", *arguments, f"dataset.root={write_tut(tmp_path / 'first')}")
    assert "Skipped" in command("train", *arguments, f"dataset.root={write_tut(tmp_path / 'moved')}")
    with pytest.raises(SystemExit, match="finished run on other data"):
        command("train", *arguments, f"dataset.root={write_tut(tmp_path / 'other', seconds=22)}")


@pytest.mark.slow
def test_the_fork_server_never_starts_cuda():
    probe = "import torch; torch._C._cuda_getDeviceCount = torch._C._cuda_init = lambda: exit('it did')"
    imports = "import mtl_sed.runs.worker, mtl_sed.distributed.preload"
    finish(
        start("-c", f"{probe}; torch.cuda._device_count_nvml = lambda: 1; {imports}", PYTORCH_NVML_BASED_CUDA_CHECK="1")
    )


@pytest.mark.slow
def test_a_job_whose_settings_do_not_resolve_stops_no_other(tmp_path, command):
    with pytest.raises(SystemExit, match="2 of 2 jobs did not finish"):
        command("train", "experiment=fdy,crnn", f"sweep_dir={tmp_path}", "--multirun")
    assert "dataset.root is required" in (tmp_path / "errors/job1.txt").read_text()
