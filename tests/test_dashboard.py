"""W&B, offline. The tests read back the files that `wandb sync` would upload."""

import json
import socket
import struct
import sys
from types import SimpleNamespace

import pytest
import wandb
from wandb.proto.wandb_internal_pb2 import Record

from mtl_sed.reporting.curves import read_curves
from mtl_sed.runs import dashboard
from mtl_sed.training.system import MultiTaskSystem
from tests.factories import make_config
from tests.processes import TINY, finish, start

RUN = [*TINY, "trainer.max_steps=2", "trainer.log_every_n_steps=1", "logger=wandb"]
BLOCK, HEADER = 32768, 7


@pytest.fixture(autouse=True)
def logged_out(tmp_path, monkeypatch):
    """W&B's server is a closed port on this machine."""
    with socket.create_server(("127.0.0.1", 0)) as unused:
        monkeypatch.setenv("WANDB_BASE_URL", f"http://127.0.0.1:{unused.getsockname()[1]}")
    for name in ("WANDB_API_KEY", "WANDB_MODE"):
        monkeypatch.delenv(name, raising=False)
    for name in ("NETRC", "WANDB_CONFIG_DIR", "WANDB_CACHE_DIR", "WANDB_DATA_DIR"):
        monkeypatch.setenv(name, str(tmp_path / name))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")


def records_in(path):
    """The file is a LevelDB log: blocks of pieces, each with a checksum, a length, and whether it ends a record."""
    content, at, record = path.read_bytes(), HEADER, b""
    while at + HEADER <= len(content):
        _, length, kind = struct.unpack_from("<IHB", content, at)
        record, at = record + content[at + HEADER : at + HEADER + length], at + HEADER + length
        if kind in (1, 4):
            yield Record.FromString(record)
            record = b""
        at += -at % BLOCK if -at % BLOCK < HEADER else 0


def wandb_runs(run_dir):
    def values(items):
        return {".".join(item.nested_key) or item.key: json.loads(item.value_json) for item in items}

    runs = []
    for path in sorted(run_dir.glob("wandb/offline-run-*/*.wandb"), key=lambda path: path.stat().st_mtime):
        records = list(records_in(path))
        of = {kind: [getattr(r, kind) for r in records if r.HasField(kind)] for kind in ("run", "history", "summary")}
        runs.append(
            SimpleNamespace(
                id=of["run"][0].run_id,
                group=of["run"][0].run_group,
                config=values(of["run"][0].config.update),
                history=[values(row.item) for row in of["history"]],
                summary={key: value for update in of["summary"] for key, value in values(update.update).items()},
                exit_code=next(r.exit.exit_code for r in records if r.HasField("exit")),
                artifacts=[r.artifact.type for r in records if r.HasField("artifact")],
                files=path.parent / "files",
            )
        )
    return runs


def test_a_sweep_makes_a_run_for_each_job_with_what_the_folder_holds(tmp_path):
    finish(start("train.py", "-m", "alpha=0.5,1", *RUN, f"sweep_dir={tmp_path}/alphas", WANDB_MODE="offline"))
    folder = tmp_path / "alphas/demo_alpha0.5_seed1"
    (run,), (baseline,) = wandb_runs(folder), wandb_runs(tmp_path / "alphas/demo_alpha1_seed1")
    assert (run.group, baseline.group, run.exit_code) == ("alphas", "alphas", 0) and run.id != baseline.id
    assert [run.config[key] for key in ("experiment", "alpha", "seed")] == ["demo", 0.5, 1]
    curves = read_curves(folder / "logs")
    assert {
        "train/loss/acc",
        "train/loss/scene",
        "train/weight/acc",
        "train/clips_per_second",
        "validation/teacher/psds1_exact",
    } < set(curves)
    for name, curve in curves.items():
        assert {row["step"]: row[name] for row in run.history if name in row} == curve
    assert json.loads((folder / "metrics.json").read_text()).items() <= run.summary.items()
    plots = {key.split(".")[0] for key in run.history[-1] if key.startswith("plots/")}
    assert {"plots/psd_roc", "plots/scene_confusion", "plots/example_1", "plots/curves"} < plots
    assert len(list(run.files.rglob("*.png"))) == len(list(folder.glob("plots/*.png")))
    (table,) = run.files.rglob("per_class*.json")
    assert "psds1_exact" in json.loads(table.read_text())["columns"]
    assert "model" not in run.artifacts and not list(run.files.rglob("*.wav"))


def test_a_crash_shows_as_failed_and_the_next_start_is_a_run_of_the_same_group(tmp_path, command, monkeypatch, capsys):
    arguments = [*RUN, f"run_dir={tmp_path}/run", "logger.upload_audio=true", "logger.upload_model=true"]
    with monkeypatch.context() as patch, pytest.raises((SystemExit, ZeroDivisionError)):
        patch.setattr(MultiTaskSystem, "training_step", lambda *_: 1 / 0)
        command("train", *arguments)
    assert "W&B logs offline: there is no API key" in capsys.readouterr().err
    monkeypatch.setenv("WANDB_API_KEY", "0" * 40)
    monkeypatch.setattr(sys, "stdin", None)
    command("train", *arguments)
    crashed, finished = wandb_runs(tmp_path / "run")
    assert (crashed.exit_code, finished.exit_code, crashed.group, finished.group) == (1, 0, "run", "run")
    assert crashed.id != finished.id
    assert "model" in finished.artifacts and len(list(finished.files.rglob("*.wav"))) == 3


def test_online_a_job_keeps_one_id_and_a_refusal_sends_it_offline(tmp_path, monkeypatch, server):
    calls = []

    def init(**arguments):
        calls.append(arguments)
        if len(calls) == 2:
            raise wandb.errors.CommError("refused")

    monkeypatch.setattr(wandb, "init", init)
    monkeypatch.setenv("WANDB_BASE_URL", server.url)
    monkeypatch.setenv("WANDB_API_KEY", "0" * 40)
    config = make_config(
        "experiment=tut_mtl", "dataset.root=.", "dataset.fold=3", "logger=wandb", f"run_dir={tmp_path}"
    )
    for _ in range(2):
        dashboard._start(config, config.logger, in_sweep=False)
    wandb.teardown()
    assert [call["mode"] for call in calls] == ["online", "online", "offline"]
    assert calls[0]["id"] == calls[1]["id"] != calls[2]["id"] and calls[0]["config"]["fold"] == 3


def test_without_the_logger_wandb_is_never_loaded(tmp_path, command, quick_scoring, monkeypatch):
    monkeypatch.setitem(sys.modules, "wandb", None)
    command("train", *RUN[:-1], f"run_dir={tmp_path}")
    assert (tmp_path / "plots/curves.png").exists() and not (tmp_path / "wandb").exists()
