"""Jobs return their validation scores, and Hydra's Optuna sweeper searches by them."""

import math
import re
import shutil

import pytest
import yaml
from hydra.core.config_store import ConfigStore
from hydra.core.plugins import Plugins
from hydra.experimental.callback import Callback

from mtl_sed.commands import train
from mtl_sed.commands.hydra import apps
from mtl_sed.io.files import write_json
from mtl_sed.runs.folder import RunFolder
from tests.factories import PROJECT
from tests.processes import TINY, finish, start

SEARCH = ["-m", "hydra/sweeper=optuna"]
RATES = "optimizer.lr=tag(log,interval(1e-4,1e-2))"
SHORT = [*TINY, "trainer.max_steps=2"]


class Returns(Callback):
    """Prints what Hydra gets from each job."""

    def on_job_end(self, config, job_return, **_):
        print(f"Returned {job_return.return_value!r}")


def returned(output):
    return [float(value) for value in re.findall(r"^Returned (\S+)", output, re.MULTILINE)]


def results_in(sweep):
    return yaml.safe_load((sweep / "optimization_results.yaml").read_text())


@pytest.fixture
def jobs(monkeypatch, tmp_path):
    """They train nothing. Their score is their alpha, and they fail above 0.9."""
    started = []

    def launch(job, *_):
        started.append(job)
        return alpha if (alpha := job.settings["alpha"]) <= 0.9 else -math.inf

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(apps, "launch_in_sweep", launch)
    return started


@pytest.mark.slow
def test_a_single_run_returns_its_validation_score_also_when_it_is_skipped(tmp_path, command, quick_scoring):
    arguments = [*SHORT, f"run_dir={tmp_path}", f"+hydra.callbacks.returns._target_={__name__}.Returns"]
    run = RunFolder(tmp_path)
    assert returned(command("train", *arguments)) == [run.validation_score()]
    write_json(run.validation.metrics, {"psds1_exact": 0.25, "psds2_exact": 0.5})
    assert returned(command("train", *arguments)) == [0.75]


@pytest.mark.slow
def test_a_search_outlasts_trials_that_diverge_and_the_same_command_skips_the_others(tmp_path):
    """The trials run side by side, in two batches."""
    space = ["alpha=interval(0.5,1)", "optimizer.lr=choice(0.01,1e30)", "hydra.sweeper.n_trials=4"]
    launcher = ["hydra/launcher=gpus", "hydra.launcher.n_jobs=2"]
    arguments = ["train.py", *SEARCH, *SHORT, *space, f"sweep_dir={tmp_path}"]
    output = finish(start(*arguments, *launcher), status=1)
    assert sorted(re.findall(r"^Job (\d+):", output, re.MULTILINE)) == list("0123")
    row = re.compile(r"^(demo_\S+) +(finished|skipped|failed)(?: +([\d.]+))?", re.MULTILINE)
    rows = row.findall(output)
    assert len(rows) == 4 and {status for _, status, _ in rows} == {"finished", "failed"}, output
    for name, status, score in rows:
        assert score == ("" if status == "failed" else f"{RunFolder(tmp_path / name).validation_score():.4f}")
    assert (tmp_path / "report/report.md").exists() and results_in(tmp_path)["best_params"]["optimizer.lr"] == 0.01

    best = [name for name, status, _ in rows if status == "finished"][-1]
    write_json(RunFolder(tmp_path / best).validation.metrics, {"psds1_exact": 1, "psds2_exact": 0.5})
    output = finish(start(*arguments), status=1)
    assert [found[:2] for found in row.findall(output)] == [(n, s.replace("finished", "skipped")) for n, s, _ in rows]
    assert f"Best on validation: {best}, in {tmp_path / best}" in output
    assert results_in(tmp_path)["best_value"] == 1.5
    assert results_in(tmp_path)["best_params"]["alpha"] == RunFolder(tmp_path / best).read_config()["alpha"]


@pytest.mark.slow
def test_trials_on_two_ranks_return_their_score_and_equal_ones_train_once(tmp_path):
    space = ["alpha=choice(0.5)", "hydra.sweeper.n_trials=2", "trainer.devices=2"]
    output = finish(start("train.py", *SEARCH, *SHORT, *space, f"sweep_dir={tmp_path}"))
    assert re.findall(r"^demo_\S+ +(\w+)", output, re.MULTILINE) == ["finished", "skipped"]
    assert results_in(tmp_path)["best_value"] == RunFolder(tmp_path / "demo_alpha0.5_seed1").validation_score()


@pytest.mark.slow
def test_a_search_maximises_and_a_longer_one_begins_with_the_same_trials(jobs, command, tmp_path):
    for trials in (3, 12):  # The sampler begins to learn after ten.
        command("train", *SEARCH, "alpha=interval(0.5,1)", RATES, f"hydra.sweeper.n_trials={trials}")
    (sweep,) = tmp_path.glob("sweeps/*")
    assert jobs[:3] == jobs[3:6] and [job.number for job in jobs[3:]] == list(range(12))
    alphas = [job.settings["alpha"] for job in jobs]
    assert results_in(sweep)["best_value"] == max(alpha for alpha in alphas if alpha <= 0.9)
    folders = {job.settings["run_dir"].removeprefix(f"{sweep}/") for job in jobs}
    assert len(folders) == 12
    assert all(re.fullmatch(r"demo_alpha0\.\d{1,3}_seed1_lr0\.\d{1,6}_\w{6}", folder) for folder in folders)


@pytest.mark.slow
def test_an_experiment_can_hold_the_search_and_the_command_can_fix_a_part_of_it(jobs, command, tmp_path):
    (tmp_path / "own/experiment").mkdir(parents=True)
    file = tmp_path / "own/experiment/optuna_search.yaml"
    shutil.copy(PROJECT / "examples" / file.name, file)
    arguments = ["-m", "--config-dir", "own", "experiment=optuna_search", "hydra.sweeper.n_trials=3", "sweep_dir=s"]
    command("train", *arguments, "augment=none")
    assert set(results_in(tmp_path / "s")["best_params"]) == {"alpha", "optimizer.lr"}
    assert results_in(tmp_path / "s")["best_value"] == max(job.settings["alpha"] for job in jobs)
    assert len({job.settings["run_dir"] for job in jobs}) == 3
    file.write_text(file.read_text().replace("alpha", "alpah"))
    with pytest.raises(SystemExit, match=r"of hydra.sweeper.params; perhaps you meant 'alpha=interval\(0.5, 1\)'"):
        command("train", *arguments)


@pytest.mark.slow
def test_a_stored_study_goes_on_with_new_trials(jobs, command):
    stored = ["hydra.sweeper.storage=sqlite:///study.db", "hydra.sweeper.study_name=mine", "hydra.sweeper.n_trials=2"]
    for _ in range(2):
        command("train", *SEARCH, *stored, "alpha=interval(0.85,1)")
    assert len({job.settings["alpha"] for job in jobs}) == 4


@pytest.mark.slow
@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([RATES], "add -m hydra/sweeper=optuna"),
        (["-m", RATES], "add hydra/sweeper=optuna"),
        ([*SEARCH, RATES, "alpah=interval(0.5,1)"], "perhaps you meant 'alpha=interval(0.5,1)'"),
        ([*SEARCH, "model=choice(crnn,smal)"], "perhaps you meant 'model=choice(crnn,small)'"),
        ([*SEARCH, "optimizer.lr=tag(log,interval(0,1))"], "must be larger than 0"),
        ([*SEARCH, RATES, "hydra.sweeper.direction=minimize"], "write hydra.sweeper.direction=maximize"),
    ],
)
def test_a_wrong_search_gets_advice_before_any_trial(jobs, command, arguments, message):
    with pytest.raises(SystemExit, match=re.escape(message)):
        command("train", *arguments)
    assert not jobs


def test_without_the_plugin_the_message_says_what_to_install(jobs, command, monkeypatch):
    Plugins.instance()
    monkeypatch.delitem(ConfigStore.instance().repo["hydra"]["sweeper"], "optuna.yaml")
    with pytest.raises(SystemExit, match=re.escape("pip install 'mtl-sed[optuna]'")):
        command("train", *SEARCH, RATES)


def test_jobs_that_are_validated_on_other_clips_are_not_ranked(tmp_path):
    runs = [RunFolder(shutil.copytree(PROJECT / "tests/data/run_v4", tmp_path / name)) for name in "ab"]
    notes = [{"name": run.path.name, "folder": run.path, "score": score} for score, run in enumerate(runs)]
    assert train._verdict(notes).startswith("Best on validation: b")
    table = runs[0].validation.folder / "reference.tsv"
    table.write_text("".join(table.read_text().splitlines(keepends=True)[:-1]))
    assert train._verdict(notes).startswith("No job is named")
