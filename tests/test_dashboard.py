"""TensorBoard, and W&B offline. The tests read back the files that would be shown or uploaded."""

import json
import os
import socket
import struct
import sys
from types import SimpleNamespace

import pytest
import wandb
import yaml
from tensorboardX.proto.event_pb2 import Event
from tensorboardX.proto.plugin_hparams_pb2 import HParamsPluginData
from wandb import wandb_agent
from wandb.proto.wandb_internal_pb2 import Record

from mtl_sed import load_config
from mtl_sed.core.labels import LABEL_KINDS
from mtl_sed.io.files import write_json
from mtl_sed.reporting.curves import read_curves
from mtl_sed.runs import dashboard
from mtl_sed.runs.folder import RunFolder
from mtl_sed.training.system import MultiTaskSystem
from tests.factories import PROJECT, make_config
from tests.processes import TINY, finish, start

RUN = [*TINY, "trainer.max_steps=2", "trainer.log_every_n_steps=1", "logger=wandb"]
BLOCK, HEADER = 32768, 7
SWEEP = yaml.safe_load((PROJECT / "examples/wandb_sweep.yaml").read_text())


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
                sweep=of["run"][0].sweep_id,
                project=of["run"][0].project,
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


@pytest.mark.slow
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
    (page,) = (path.read_text() for path in run.files.rglob("mistakes*.html"))
    assert "data:image/png" in page and "data:audio" not in page


@pytest.mark.slow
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
    assert "data:audio" in next(finished.files.rglob("mistakes*.html")).read_text()


@pytest.mark.slow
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


@pytest.mark.slow
def test_without_the_logger_wandb_is_never_loaded(tmp_path, command, quick_scoring, monkeypatch):
    monkeypatch.setitem(sys.modules, "wandb", None)
    command("train", *RUN[:-1], f"run_dir={tmp_path}")
    assert (tmp_path / "plots/curves.png").exists() and not (tmp_path / "wandb").exists()


@pytest.fixture
def agents_arguments(tmp_path, monkeypatch):
    """W&B's own agent is given a job, as by its server. It sets its variables, and builds a command but runs none."""
    started = []
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(wandb_agent, "AgentProcess", lambda command, **_: started.append(command) or SimpleNamespace())
    monkeypatch.setenv("WANDB_MODE", "offline")
    for name in ("WANDB_RUN_ID", "WANDB_SWEEP_PARAM_PATH"):
        monkeypatch.setenv(name, "")  # so that the agent's values are removed after the test
    for name, value in {"SWEEP_ID": "sweep1", "PROJECT": "theirs", "DIR": str(tmp_path)}.items():
        monkeypatch.setenv(f"WANDB_{name}", value)

    def arguments(run_id, parameters, command=SWEEP["command"]):
        agent = wandb_agent.Agent(None, None, "sweep1")
        agent._sweep_command = command
        values = {key: {"value": value} for key, value in parameters.items()}
        agent._command_run({"run_id": run_id, "program": SWEEP["program"], "args": values})
        assert started[-1][:3] == ["/usr/bin/env", "python", "train.py"] and os.environ["WANDB_RUN_ID"] == run_id
        return started[-1][3:]

    return arguments


@pytest.mark.slow
def test_an_agents_job_reports_its_validation_score_in_the_agents_run_even_when_skipped(
    agents_arguments, command, quick_scoring, tmp_path
):
    drawn = {
        key: space["values"][0] if "values" in space else space["min"] for key, space in SWEEP["parameters"].items()
    }
    command("train", *agents_arguments("first", drawn), *TINY, "trainer.max_steps=2")
    (folder,) = map(RunFolder, tmp_path.glob("runs/demo*"))
    score = folder.validation_score()
    write_json(folder.validation.metrics, {"psds1_exact": 0.25, "psds2_exact": 0.5})
    assert "Skipped" in command("train", *agents_arguments("second", drawn), *TINY, "trainer.max_steps=2")
    runs = wandb_runs(folder.path)
    assert {run.id: run.summary[SWEEP["metric"]["name"]] for run in runs} == {"first": score, "second": 0.75}
    for run in runs:
        assert (run.sweep, run.project, run.exit_code) == ("sweep1", "theirs", 0)
        assert drawn.items() <= run.config.items()
        assert run.config["settings"]["augment"]["mixup"] and run.config["settings"]["optimizer"]["lr"] == 1e-5


@pytest.mark.slow
@pytest.mark.parametrize("macro", ["${args_no_hyphens}", "${args}", "${args_override_hydra}"])
def test_every_kind_of_value_that_an_agent_sends_arrives(agents_arguments, macro):
    parameters = {
        "optimizer": {"lr": 1e-5, "ramp_epochs": 2},
        "tasks": ["events", "acc"],
        "teacher": None,
        "balance_classes": True,
        "model": "crnn",
        "selection.networks": "[student]",
    }
    config = load_config(*agents_arguments("run", parameters, [*SWEEP["command"][:-1], macro]))
    typed = "optimizer.lr=1e-5 optimizer.ramp_epochs=2 tasks=[events,acc] teacher=null balance_classes=true model=crnn"
    assert config == load_config(*typed.split(), "selection.networks=[student]", "logger=wandb")


def test_an_agents_job_without_the_logger_says_so(agents_arguments, command, capsys):
    with pytest.raises(SystemExit, match="must lie in"):
        command("train", *agents_arguments("run", {"alpha": 2}, None))
    assert "Add logger=wandb" in capsys.readouterr().err


def summaries_in(folder):
    """An event file is a row of records: a length, its checksum, an event, and its checksum."""
    for path in sorted(folder.glob("events.out.tfevents.*")):
        content, at = path.read_bytes(), 0
        while at < len(content):
            (length,) = struct.unpack_from("<Q", content, at)
            event, at = Event.FromString(content[at + 12 : at + 12 + length]), at + 16 + length
            yield from ((event.step, value) for value in event.summary.value)


@pytest.mark.slow
def test_tensorboard_gets_each_stages_curves_and_the_settings_with_the_scores(tmp_path, command, quick_scoring):
    stage1 = ["stage1=narrow", "stage1.trainer.max_steps=1", *(f"stage1.quotas.{kind}=1" for kind in LABEL_KINDS)]
    command("train", *RUN[:-1], *stage1, "logger=tensorboard", f"run_dir={tmp_path}/run", f"stage1_dir={tmp_path}/1")
    run = RunFolder(tmp_path / "run")
    summaries = list(summaries_in(run.path / "tensorboard"))

    def curve(name):
        return {step: value.simple_value for step, value in summaries if value.tag == name}

    curves = read_curves(run.logs)
    assert {"train/loss/acc", "validation/score"} < set(curves)
    for name, expected in curves.items():
        assert curve(name) == pytest.approx(expected)
    for name, score in json.loads(run.metrics.read_text()).items():
        assert curve(f"test/{name}") == pytest.approx({0: score})
    assert curve(dashboard.FINAL_SCORE) == pytest.approx({0: run.validation_score()})
    (start,) = (value for _, value in summaries if value.tag == "_hparams_/session_start_info")
    settings = HParamsPluginData.FromString(start.metadata.plugin_data.content).session_start_info.hparams
    assert (settings["alpha"].number_value, settings["experiment"].string_value) == (0.8, "demo")
    assert "validation/score" in {value.tag for _, value in summaries_in(run.path / "tensorboard/stage1")}
