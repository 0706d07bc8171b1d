"""What users type works, or gets advice that does."""

import re
import shlex

import pytest

from mtl_sed.commands.hydra import apps as hydra_apps
from mtl_sed.runs.config import RunConfig


@pytest.fixture
def settings(command, monkeypatch, tmp_path):
    """The checked settings of each job that a command line would start."""
    found = []
    monkeypatch.chdir(tmp_path)
    for name in ("launch_alone", "launch_in_sweep"):
        monkeypatch.setattr(hydra_apps, name, lambda job, *_: found.append(RunConfig.parse(job.settings)))
    monkeypatch.setattr("mtl_sed.commands.check.check", found.append)
    monkeypatch.setattr("mtl_sed.commands.evaluate.evaluate", found.append)

    def run(line):
        found.clear()
        command(*shlex.split(line))
        return found

    return run


def refusal(settings, line):
    with pytest.raises(SystemExit) as stop:
        settings(line)
    assert stop.value.code.startswith("error: ") and "\n" not in stop.value.code
    return stop.value.code


@pytest.mark.parametrize(
    ("start", "wrong", "advice"),
    [
        ("train", "dataset.events=X", "dataset=custom dataset.events=X dataset.root=..."),
        ("train dataset.root=.", "+dataset.fold=2", "dataset=tut dataset.fold=2"),
        ("train", "alpah=0.5", "alpha=0.5"),
        ("train", "+alpah=0.5", "alpha=0.5"),
        ("train", "+alpha=0.5", "alpha=0.5"),
        ("train", "trainer.max_epoch=5", "trainer.max_epochs=5"),
        ("train", "epochs=5", "trainer.max_epochs=5"),
        ("train", "stage1.seed=2", "stage1=cnn14 stage1.seed=2, or stage1=narrow stage1.seed=2"),
        ("train", "logger.projet=x", "logger=wandb logger.project=x"),
        ("train", "grouping.count=2", "grouping=auto grouping.count=2, or grouping=random grouping.count=2"),
        (
            "train",
            "augment.remix.probability=1",
            "augment=warp augment.remix.probability=1, or +augment.remix.probability=1",
        ),
        ("train", "model.frame_branch.kernel=[3,3]", "'+model.frame_branch.kernel=[3,3]'"),
        ("train", "optimizer.fitted.rise=0.1", "+optimizer.fitted.rise=0.1 +optimizer.fitted.fall=..."),
        ("train dataset.root=.", "experiment=fdy_mlt", "experiment=fdy_mtl"),
        ("train dataset.root=. experiment=tss", "stage1=null", "'~stage1'"),
        ("train dataset.root=.", "fdy_mtl", "experiment=fdy_mtl"),
        ("train", "--max-epochs 5", "trainer.max_epochs=5"),
        ("train", "tasks=events,acc", "'tasks=[events,acc]'"),
        ("train logger=wandb", "'logger.project=é (b)'", "\"logger.project='é (b)'\""),
        ("train alpha=0.5,1", "--multirn", "--multirun"),
        ("train -m", "alpah=0.5,1", "alpha=0.5,1"),
        ("train -m dataset.root=.", "experiment=tss,fdy_mlt", "experiment=tss,fdy_mtl"),
        (
            "train -m experiment=fdy,fdy_mtl dataset.root=.",
            "dataset.test=public_eval",
            "dataset=desed dataset.test=public_eval",
        ),
        ("check", "dataset.events=X", "dataset=custom dataset.events=X dataset.root=..."),
        ("check", "data/desed", "dataset.root=data/desed"),
        ("evaluate RUN", "dataset.rot=X", "dataset.root=X"),
        ("evaluate RUN", "dataset.fold=2", "+dataset.fold=2"),
        ("evaluate RUN", "--out X", "out=X"),
    ],
)
def test_the_advice_works(settings, start, wrong, advice):
    assert re.split("; write |; perhaps you meant ", refusal(settings, f"{start} {wrong}"))[-1] == advice
    for way in advice.split(", or "):
        assert settings(f"{start} {way.replace('...', '0.5')}")


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("train zzzz=1", "`mtl-sed train --help` lists the settings"),
        ("train +trainer.zzzz=1", "max_epochs, max_steps"),
        ("train model.frame_branch.kernel=[4,4]", "+model.frame_branch.kernel=... with another value"),
        ("train augment=null", "choose from mixup, none"),
        ("train +stage1.seed=2", "add stage1=cnn14"),
        ("train hello", "KEY=VALUE"),
        ("train --frob", "KEY=VALUE"),
        ("train --resolve", "--cfg"),
        ("train tasks=[events", "close each bracket"),
        ("train alpha=0.5,1", "add -m"),
        ("train --device tpu", "auto, cpu, cuda or cuda:N, not tpu"),
        ("check experiment=fdy", "`mtl-sed check --help`"),
    ],
)
def test_other_mistakes_get_one_line(settings, line, message):
    assert message in refusal(settings, line)


def test_advice_knows_the_users_own_experiments(settings, tmp_path):
    (tmp_path / "own/experiment").mkdir(parents=True)
    (tmp_path / "own/experiment/mine.yaml").write_text("# @package _global_\ndataset: {root: .}\n")
    assert refusal(settings, "train --config-dir own experiment=mien").endswith("experiment=mine")
    assert refusal(settings, "train --config-dir own experiment=mine alpah=1").endswith("alpha=1")


def test_other_projects_habits_just_work(settings):
    (config,) = settings("train +dataset=tut +experiment=fdy_mtl dataset.root=. tasks=[events, scene] seed=3")
    assert (config.dataset.name, config.experiment, config.tasks) == ("tut", "fdy_mtl", ("events", "scene"))


@pytest.mark.parametrize("name", ["run", "007", "my run, (é)", "sweep/alpha=0.5"])
def test_evaluate_takes_its_run_as_a_plain_word(settings, tmp_path, name):
    (tmp_path / name).mkdir(parents=True)
    (tmp_path / name / "run.json").touch()
    (config,) = settings(f"evaluate out=x --device cuda:1 {shlex.quote(name)} +dataset=custom")
    assert (config.run, config.device, config.dataset["name"]) == (tmp_path / name, "cuda:1", "custom")
    assert settings("evaluate run=x dataset=tut")[0].dataset["name"] == "tut"


@pytest.mark.parametrize(
    ("flag", "accelerator", "devices"),
    [("--device cpu", "cpu", 1), ("--device=cuda", "cuda", 1), ("--device cuda:2", "cuda", (2,))],
)
def test_train_takes_a_device(settings, flag, accelerator, devices):
    (config,) = settings(f"train {flag} seed=2")
    assert (config.trainer.accelerator, config.trainer.devices, config.seed) == (accelerator, devices, 2)
