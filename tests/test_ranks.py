"""Several ranks, as real processes on the CPU."""

import json
import os
import shutil
import signal
import socket

import pytest
import torch
import torch.distributed as dist

from mtl_sed import MultiTaskSystem
from mtl_sed.core.errors import UserError
from mtl_sed.distributed import ranks
from mtl_sed.distributed.places import Place, places_to_fill
from mtl_sed.reporting.curves import read_curves
from tests.factories import DEVICES, TINY_BATCH, TINY_CORPUS, make_config, make_data, write_desed, write_tut
from tests.processes import TINY, assert_same_run, checkpoint, finish, fork, run_train, start, statuses, wait_for

NO_DROPOUT = ["model.conv_dropout=0", "model.head_dropout=0"]
BEYOND_THE_PAPERS = ["experiment=compact", "dataset=synthetic", "tasks=[events,acc,scene]", "weighting=learned"]
BEYOND_THE_PAPERS += [
    "model.shared.channels=[2]",
    "model.frame_branch.channels=[2,2,16,16]",
    "model.frame_head.gru_units=8",
]
MODELS = {
    "compact": [*BEYOND_THE_PAPERS, "grouping=synthetic"],
    "dynamic": ["experiment=demo"],
    "max": [
        "experiment=tut_mtl",
        "dataset=synthetic",
        "model.shared.channels=[4,4,4]",
        "model.features.clip_seconds=7",
    ],
    "cnn14": ["experiment=tagger", "dataset=synthetic", "model=cnn14_narrow", "pretrained=null"],
}


def one_step(overrides):
    """The loss, the gradients as DDP averages them, the buffers, and the clips that this rank's network saw."""
    config = make_config(
        *overrides, *TINY_CORPUS, *NO_DROPOUT, "quotas.strong=3", "quotas.weak=1", "quotas.unlabelled=3"
    )
    data = make_data(config)
    system, seen = MultiTaskSystem.from_config(config, data).double(), []
    system.student.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0].sum((1, 2))))
    loss = system.training_step(next(iter(data.train_dataloader())), 0)
    loss.backward()
    gradients = {name: ranks.summed(p.grad) / ranks.count() for name, p in system.named_parameters() if p.requires_grad}
    return loss.detach(), gradients, {n: b for n, b in system.named_buffers() if b.is_floating_point()}, seen[0]


def steps_as_rank(rank, size, folder):
    with ranks.joined(dist.FileStore(str(folder / "meeting"), size), rank, size, torch.device("cpu")):
        torch.save({name: one_step(overrides) for name, overrides in MODELS.items()}, folder / f"{rank}.pt")


@pytest.mark.slow
def test_ranks_with_uneven_shares_take_the_step_of_one_process(tmp_path):
    expected = {name: one_step(overrides) for name, overrides in MODELS.items()}
    assert statuses(*(fork(steps_as_rank, rank, 3, tmp_path) for rank in range(3))) == [0, 0, 0]
    for rank in range(3):
        for name, (*found, clips) in torch.load(tmp_path / f"{rank}.pt").items():
            torch.testing.assert_close(found, list(expected[name][:3]), rtol=1e-6, atol=1e-8)
            torch.testing.assert_close(clips, expected[name][3][rank::3])


@pytest.mark.slow
@pytest.mark.parametrize("device", DEVICES)
def test_each_kind_of_experiment_runs_on_two_ranks_in_a_sweep(device, tmp_path):
    if device == "cuda" and torch.cuda.device_count() < 2:
        pytest.skip("one GPU")
    desed, tut = write_desed(tmp_path / "desed"), write_tut(tmp_path / "tut")
    (tmp_path / "conf/case").mkdir(parents=True)
    for experiment in ("crnn", "tss_mtl", "tut_mtl", "tut_scene"):
        root = tut if "tut" in experiment else desed
        choices = {"experiment": experiment, "model": "small"} | ({"stage1": "narrow"} if "tss" in experiment else {})
        case = {"defaults": [{f"override /{group}": choice} for group, choice in choices.items()], "pretrained": None}
        case |= {"dataset": {"root": str(root)}, "quotas": {"strong": 2, "weak": 1, "unlabelled": 2}}
        if "tss" in experiment:
            case["stage1"] = {"post_processing": {"threshold": 0}, "quotas": case["quotas"]}
        (tmp_path / f"conf/case/{experiment}.yaml").write_text(f"# @package _global_\n{json.dumps(case)}")
    limits = ["trainer.devices=2", f"trainer.accelerator={device}", "trainer.max_steps=2", f"stage1_dir={tmp_path}/1"]
    arguments = ["--config-dir", tmp_path / "conf", "+case=glob(*)", "-m", *limits, f"sweep_dir={tmp_path}/sweep"]
    output = finish(start("train.py", *arguments))
    assert len(list(tmp_path.glob("sweep/*/metrics.json"))) == 4
    assert (output.count("Training on 2 ranks"), output.count("Stage 1, in")) == (5, 1)


def as_slurm_tasks(arguments, nodes=1):
    """Two tasks, with the variables that srun sets."""
    with socket.create_server(("127.0.0.1", 0)) as unused:
        port = unused.getsockname()[1]
    job = {"SLURM_STEP_NUM_TASKS": 2, "SLURM_STEP_NUM_NODES": nodes, "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": port}
    tasks = [{"SLURM_PROCID": r, "SLURM_NODEID": r % nodes, "SLURM_LOCALID": r // nodes, **job} for r in range(2)]
    layout = [f"trainer.devices={2 // nodes}", f"trainer.num_nodes={nodes}"]
    return [fork(run_train, *arguments, *layout, **{k: str(v) for k, v in task.items()}) for task in tasks]


@pytest.mark.slow
@pytest.mark.parametrize("extras", [[], BEYOND_THE_PAPERS], ids=["published", "beyond"])
def test_a_signal_to_one_rank_stops_both_and_they_resume_bit_for_bit(extras, tmp_path):
    arguments = [*TINY, "trainer.max_epochs=6", "model.conv_dropout=0.5", *extras]
    assert statuses(*as_slurm_tasks([*arguments, f"run_dir={tmp_path}/whole"])) == [0, 0]
    tasks = as_slurm_tasks([*arguments, f"run_dir={tmp_path}/run"])
    wait_for((tmp_path / "run/checkpoints/last.ckpt").exists)
    os.kill(tasks[1].pid, signal.SIGTERM)
    assert statuses(*tasks) == [143, 143]
    assert checkpoint(tmp_path / "run")["global_step"] < 24
    assert statuses(*as_slurm_tasks([*arguments, f"run_dir={tmp_path}/run"], nodes=2)) == [0, 0]
    assert_same_run(tmp_path / "run", tmp_path / "whole")


@pytest.mark.slow
def test_a_checkpoint_scores_the_same_on_one_rank_and_on_two(tmp_path):
    """With 50 validation clips the ranks get 26 and 24. Each rank's settings name another folder."""
    arguments = [*TINY, "dataset.validation_clips=50", "trainer.max_steps=30", "trainer.check_val_every_n_epoch=99"]
    arguments += ["dataset.strong_clips=40", "quotas.strong=6", "optimizer.lr=0.02"]
    assert statuses(*as_slurm_tasks([*arguments, f"run_dir={tmp_path}/rank${{oc.env:SLURM_PROCID}}"])) == [0, 0]
    assert [path.name for path in tmp_path.iterdir()] == ["rank0"]
    alone = shutil.copytree(tmp_path / "rank0", tmp_path / "alone", ignore=shutil.ignore_patterns("metrics.*"))
    stored = checkpoint(alone) | {"selection": {"best": None, "validated_step": -1}}
    torch.save(stored, alone / "checkpoints/last.ckpt")
    assert statuses(fork(run_train, *arguments, f"run_dir={alone}")) == [0]
    on_one, on_two = (
        read_curves(run / "logs")["validation/student/psds2_exact"] for run in (alone, tmp_path / "rank0")
    )
    assert on_one == on_two and on_one[30] > 0
    assert_same_run(alone, tmp_path / "rank0")


@pytest.mark.slow
def test_a_sweep_under_torchrun_keeps_its_ranks_on_the_same_job(tmp_path):
    (tmp_path / "demo_alpha0.5_seed1").mkdir()
    (tmp_path / "demo_alpha0.5_seed1/notes.txt").touch()  # only the first rank looks, so only it can refuse the job
    arguments = ["-m", "alpha=0.5,1,0.8", *TINY, *NO_DROPOUT, "trainer.max_steps=3", "trainer.log_every_n_steps=1"]
    torchrun = ["-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1", "--nproc-per-node=2"]
    output = finish(start(*torchrun, "train.py", *arguments, "trainer.devices=2", f"sweep_dir={tmp_path}"), status=1)
    assert output.count("1 of 3 jobs did not finish") == 1
    assert statuses(fork(run_train, *arguments[2:], f"run_dir={tmp_path}/alone")) == [0]
    found, expected = (read_curves(tmp_path / name / "logs")["train/loss"] for name in ("demo_alpha0.8_seed1", "alone"))
    assert found == pytest.approx(expected, rel=1e-4)


@pytest.mark.slow
def test_more_ranks_than_clips_is_one_message(tmp_path):
    arguments = [*TINY_CORPUS, *TINY_BATCH, "trainer.accelerator=cpu", "trainer.devices=5", f"run_dir={tmp_path}"]
    output = finish(start("train.py", *arguments), status=1)
    assert output.count("error: 5 ranks share a batch, and its quotas add up to 4") == 1 and "Traceback" not in output


@pytest.mark.parametrize(
    ("variables", "layout", "expected"),
    [
        ("SLURM_NTASKS=2", (1, 2), [Place(0, 0, 1, 2), Place(0, 1, 1, 2)]),  # sbatch without srun
        ("SLURM_STEP_NUM_TASKS=2 SLURM_PTY_PORT=1", (1, 2), [Place(0, 0, 1, 2), Place(0, 1, 1, 2)]),
        (
            "SLURM_STEP_NUM_TASKS=2 SLURM_STEP_NUM_NODES=2 SLURM_NODEID=1 SLURM_LOCALID=0",
            (2, 2),
            [Place(1, 0, 2, 2), Place(1, 1, 2, 2)],
        ),
        ("NODE_RANK=1 MASTER_ADDR=127.0.0.1 MASTER_PORT=1", (2, 1), [Place(1, 0, 2, 1)]),
        ("SLURM_STEP_NUM_TASKS=3 SLURM_STEP_NUM_NODES=1 SLURM_NODEID=0 SLURM_LOCALID=0", (1, 2), "srun has 3"),
        ("TORCHELASTIC_RUN_ID=x LOCAL_WORLD_SIZE=4 WORLD_SIZE=8", (1, 1), "trainer.devices=4 trainer.num_nodes=2"),
        ("", (2, 1), "need srun, torchrun"),
    ],
)
def test_a_process_runs_the_ranks_that_no_launcher_has_started(variables, layout, expected, monkeypatch):
    for variable in variables.split():
        monkeypatch.setenv(*variable.split("="))
    if isinstance(expected, str):
        with pytest.raises(UserError, match=expected):
            places_to_fill(*layout)
    else:
        assert places_to_fill(*layout) == expected
