"""What users type works, or gets advice that does."""

import re
import shlex
import sys

import hydra
import pytest
from hydra.core.config_store import ConfigStore
from hydra.core.hydra_config import HydraConfig
from omegaconf import OmegaConf
from omegaconf.basecontainer import BaseContainer

from mtl_sed import UserError, load_config
from mtl_sed.commands.hydra import apps as hydra_apps
from mtl_sed.commands.hydra.experiments import changes_from_experiment
from mtl_sed.commands.hydra.overrides import lenient_help
from mtl_sed.commands.hydra.trials import Trials
from mtl_sed.runs.config import RunConfig
from mtl_sed.runs.folder import RunFolder
from tests.factories import PROJECT

SGD = "+optimizer._target_=torch.optim.SGD"
PATIENCE = "callbacks.early_stopping.patience=3"
COMPOSED = {}


@pytest.fixture
def settings(command, monkeypatch, tmp_path):
    """The checked settings of each job that a command line would start."""
    found = []
    monkeypatch.chdir(tmp_path)
    for name in ("launch_alone", "launch_in_sweep"):
        monkeypatch.setattr(hydra_apps, name, lambda job, *_: found.append(RunConfig.parse(job.settings)) or 0.5)
    monkeypatch.setattr("mtl_sed.commands.check.check", found.append)
    monkeypatch.setattr("mtl_sed.commands.evaluate.evaluate", found.append)

    def run(line):
        found.clear()
        command(*shlex.split(line))
        return found.copy()

    return run


@pytest.fixture
def shared_trials(monkeypatch):
    """Advice tries many of the same overrides in each test. For the package's own configs, each is composed once."""
    compose = Trials.composed

    def remembered(trials, overrides):
        key = (trials.line.config_name, trials.line.options.multirun, *overrides)
        if key not in COMPOSED:
            COMPOSED[key] = compose(trials, overrides)
        return COMPOSED[key]

    monkeypatch.setattr(Trials, "composed", remembered)


def refusal(settings, line):
    with pytest.raises(SystemExit) as stop:
        settings(line)
    assert stop.value.code.startswith("error: ") and "\n" not in stop.value.code
    return stop.value.code


MISTAKES = [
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
        "augment=auto augment.remix.probability=1, or augment=warp augment.remix.probability=1, "
        "or +augment.remix.probability=1",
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
    ("train", "trainer.detect_anomaly=true", "+trainer.detect_anomaly=true"),
    ("train", "+trainer.max_epoch=5", "trainer.max_epochs=5"),
    ("train callbacks=early_stopping", SGD[1:], SGD),
    (f"train -m {SGD}", "optimizer.momentum=0,0.9", "+optimizer.momentum=0,0.9"),
    ("train", "loss.terms.x._target_=a.B", "+loss.terms.x._target_=a.B"),
    ("train", "task.count._target_=a.B", "+task.count._target_=a.B 'tasks=[events,boundaries,acc,scene,count]'"),
    ("train", "augment.mine._target_=a.B", "+augment.mine._target_=a.B"),
    ("train", "dataset._target_=a.B", "dataset=reader dataset._target_=a.B"),
    ("train", "+dataset._target_=a.B", "dataset=reader dataset._target_=a.B"),
    ("train", "callbacks=early_stoping", "callbacks=early_stopping"),
    ("train", "callbacks=[early_stoping,keep_best]", "'callbacks=[early_stopping,keep_best]'"),
    ("train", PATIENCE, f"callbacks=early_stopping {PATIENCE}"),
    ("train", f"callbacks=keep_best {PATIENCE}", f"'callbacks=[keep_best,early_stopping]' {PATIENCE}"),
    ("train -m", f"callbacks=none,early_stopping {PATIENCE}", f"callbacks=early_stopping {PATIENCE}"),
    ("train", "logger=tensorbord", "logger=tensorboard"),
    ("check", "dataset.events=X", "dataset=custom dataset.events=X dataset.root=..."),
    ("check", "data/desed", "dataset.root=data/desed"),
    ("evaluate RUN", "dataset.rot=X", "dataset.root=X"),
    ("evaluate RUN", "dataset.fold=2", "+dataset.fold=2"),
    ("evaluate RUN", "--out X", "out=X"),
]
QUICK_MISTAKES = {"alpah=0.5", "experiment=fdy_mlt", "--max-epochs 5", "dataset.rot=X"}


@pytest.mark.parametrize(
    ("start", "wrong", "advice"),
    [pytest.param(*case, marks=() if case[1] in QUICK_MISTAKES else pytest.mark.slow) for case in MISTAKES],
)
def test_the_advice_works(settings, shared_trials, start, wrong, advice):
    assert re.split("; write |; perhaps you meant ", refusal(settings, f"{start} {wrong}"))[-1] == advice
    for way in advice.split(", or "):
        assert settings(f"{start} {way.replace('...', '0.5')}")


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("train zzzz=1", "`mtl-sed train --help` lists the settings"),
        ("train +trainer.zzzz=1", "trainer.zzzz is not a setting; choose from accelerator"),
        ("train model.frame_branch.kernel=[4,4]", "+model.frame_branch.kernel=... with another value"),
        ("train augment=null", "choose from auto, filter, mixup"),
        ("train +stage1.seed=2", "add stage1=cnn14"),
        ("train hello", "KEY=VALUE"),
        ("train --frob", "KEY=VALUE"),
        ("train --resolve", "--cfg"),
        ("train tasks=[events", "close each bracket"),
        ("train alpha=0.5,1", "add -m"),
        ("train --device tpu", "auto, cpu, cuda or cuda:N, not tpu"),
        ("train callbacks=early_stopping,keep_best", "or write 'callbacks=[early_stopping,keep_best]'"),
        ("train -m callbacks=null,early_stopping", "choose from early_stopping, keep_best, none"),
        (f"train optimizer.momentum=0.9 {SGD}", "write +optimizer.momentum=0.9"),
        ("train --config-dir nowhere", "--config-dir nowhere is not a folder"),
        ("evaluate RUN --trust", "--trust takes names of modules"),
        ("evaluate RUN --trust out=x", "not out=x"),
        ("evaluate RUN --trst mine", "perhaps you meant --trust"),
        ("check experiment=fdy", "`mtl-sed check --help`"),
    ],
)
@pytest.mark.slow
def test_other_mistakes_get_one_line(settings, shared_trials, line, message):
    assert message in refusal(settings, line)


@pytest.mark.slow
def test_advice_knows_the_users_own_experiments(settings, tmp_path):
    (tmp_path / "own/experiment").mkdir(parents=True)
    (tmp_path / "own/experiment/mine.yaml").write_text("# @package _global_\ndataset: {root: .}\n")
    assert refusal(settings, "train --config-dir own experiment=mien").endswith("experiment=mine")
    assert refusal(settings, "train --config-dir own experiment=mine alpah=1").endswith("alpha=1")


def test_other_projects_habits_just_work(settings):
    (config,) = settings("train +dataset=tut +experiment=fdy_mtl dataset.root=. tasks=[events, scene] seed=3")
    assert (config.dataset.name, config.experiment, config.tasks) == ("tut", "fdy_mtl", ("events", "scene"))


@pytest.mark.slow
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


@pytest.mark.parametrize("flags", ["--trust mine --trust lab.nets", "--trust=mine,lab.nets", "trust=[mine,lab.nets]"])
def test_evaluate_takes_the_modules_to_trust(settings, flags):
    (config,) = settings(f"evaluate {flags} RUN")
    assert (config.run.name, list(config.trust)) == ("RUN", ["mine", "lab.nets"])


@pytest.mark.slow
def test_callbacks_and_a_parts_arguments_can_be_swept(settings):
    jobs = settings("train -m callbacks=none,early_stopping,[early_stopping,keep_best]")
    assert [list(job.callbacks) for job in jobs] == [[], ["early_stopping"], ["early_stopping", "keep_best"]]
    jobs += settings(f"train -m {SGD} +optimizer.momentum=0,0.9")
    assert [job.optimizer.extra["momentum"] for job in jobs[3:]] == [0, 0.9]
    assert len({job.run_dir for job in jobs}) == 5


def test_load_config_gives_the_commands_settings(settings, tmp_path):
    (tmp_path / "own/experiment").mkdir(parents=True)
    (tmp_path / "own/experiment/mine.yaml").write_text("# @package _global_\ndefaults: [demo, _self_]\nseed: 7\n")
    for line in (f"--config-dir own experiment=mine {SGD} --device cpu", "callbacks=[early_stopping, keep_best]", ""):
        assert [load_config(*line.split())] == settings(f"train {line}")


@pytest.mark.slow
@pytest.mark.parametrize("line", ["alpah=1", "+trainer.max_epoch=5", "logger=tensorbord", "fdy", "experiment=fdy"])
def test_load_config_gives_the_commands_advice(settings, line):
    with pytest.raises(UserError) as error:
        load_config(line)
    assert f"error: {error.value}" == refusal(settings, f"train {line}")


@pytest.mark.slow
def test_load_config_and_a_users_hydra_application_leave_each_other_alone(tmp_path, monkeypatch):
    """The application has a config and a resolver under names that the package uses too."""
    expected, found = load_config("alpha=0.5"), []
    monkeypatch.setattr(ConfigStore.instance(), "repo", dict(ConfigStore.instance().repo))
    monkeypatch.setattr(BaseContainer, "_resolvers", dict(BaseContainer._resolvers))
    ConfigStore.instance().store("train", {"size": 1, "folder": "${user_cache_dir:}", "job": "${hydra:job.name}"})
    OmegaConf.register_new_resolver("user_cache_dir", lambda: "theirs", replace=True)

    @hydra.main(None, "train", version_base="1.2")
    def application(config):
        assert load_config("alpha=0.5") == expected
        with pytest.raises(UserError, match=r"perhaps you meant alpha=1"):
            load_config("+alpah=1")
        assert (hydra.compose("train").size, str(hydra.version.getbase())) == (1, "1.2")
        found.append((config.size, config.folder, config.job, HydraConfig.get().job.num))

    quiet = ["hydra/job_logging=none", "hydra/hydra_logging=none", f"hydra.sweep.dir={tmp_path}"]
    monkeypatch.setattr(sys, "argv", ["app", "-m", "size=2,3", "hydra.job.name=app", *quiet])
    with lenient_help():  # Hydra 1.3.8 does not start on Python 3.14 without it.
        application()
    assert found == [(2, "theirs", "app", 0), (3, "theirs", "app", 1)]


@pytest.mark.slow
@pytest.mark.parametrize(
    "line",
    [
        f"callbacks=early_stopping {PATIENCE}",
        "callbacks=[early_stopping,keep_best]",
        f"{SGD} +optimizer.momentum=0 +optimizer.nesterov=false",
        "trainer.gradient_clip_val=1.0 +trainer.benchmark=false",
        "tasks=[events,count] +task.count._target_=not_installed.Count +task.count.words=[a,'b c']",
        "+augment.mine._target_=not_installed.Echo",
        "experiment=recommended dataset.root=. optimizer.name=adam",
        "experiment=compact dataset.root=. plan=auto",
        "experiment=compact dataset.root=. model.features.hop=auto",
        "experiment=recommended dataset.root=. model.features.hop=100 augment.stretch.factor=1.1",
        "experiment=recommended dataset.root=. augment=none teacher=null",
    ],
)
def test_a_report_names_new_settings_as_they_were_typed_and_imports_nothing(line):
    overrides = re.split(r" (?=\S+=)", line)
    changes = changes_from_experiment(load_config(*overrides).model_dump(mode="json"))
    assert set(changes) == {override for override in overrides if not override.startswith(("experiment", "dataset"))}


@pytest.mark.slow
@pytest.mark.parametrize("run", sorted(PROJECT.glob("tests/data/run_v*")), ids=lambda run: run.name)
def test_settings_that_an_older_run_lacks_are_no_changes(run):
    changes = changes_from_experiment(RunFolder(run).read_config())
    assert changes and not [change for change in changes if change.startswith(("+", "callbacks", "trainer.accum"))]


def test_a_lacking_setting_is_no_change_even_where_the_experiment_now_sets_it():
    config = load_config("experiment=recommended", "dataset.root=.").model_dump(mode="json")
    del config["optimizer"]["weight_decay"], config["loss"]["gamma"]
    assert changes_from_experiment(config) == []
