"""Where W&B does not do what its interface suggests. Every run here is offline."""

from urllib.parse import urlsplit

import pytest
import wandb

from mtl_sed.runs import dashboard
from tests.factories import make_config
from tests.test_dashboard import logged_out, records_in, wandb_runs  # noqa: F401


@pytest.fixture
def config(tmp_path):
    return make_config("experiment=demo", "logger=wandb", f"run_dir={tmp_path}")


def test_each_metric_is_tied_to_its_stages_step_by_exact_name_before_it_is_logged(config, monkeypatch):
    monkeypatch.setenv("WANDB_MODE", "offline")
    with dashboard.open_dashboard(config, in_sweep=False) as board:
        for (logger,) in (board.loggers("stage1/"), board.loggers()):
            logger.log_metrics({"train/loss": 0.5}, 1)
            logger.log_metrics({"train/loss": 0.4, "validation/f1": 0.1}, 2)
    (file,) = config.run_dir.glob("wandb/offline-run-*/*.wandb")
    steps, logged = [], set()
    for record in records_in(file):
        logged.update(".".join(item.nested_key) or item.key for item in record.history.item)
        if record.metric.step_metric:
            assert not record.metric.glob_name and record.metric.name not in logged
            steps.append((record.metric.name, record.metric.step_metric))
    assert steps == [
        ("stage1/train/loss", "stage1/step"),
        ("stage1/validation/f1", "stage1/step"),
        ("train/loss", "step"),
        ("validation/f1", "step"),
    ]
    assert {name for pair in steps for name in pair} <= logged


@pytest.mark.parametrize("source", ["variable", "netrc"])
def test_a_malformed_key_sends_the_job_offline_with_the_reason(source, config, caplog, monkeypatch, tmp_path):
    if source == "variable":
        monkeypatch.setenv("WANDB_API_KEY", "too_short")
    else:
        host = urlsplit(wandb.env.get_base_url()).netloc
        (tmp_path / "NETRC").write_text(f"machine {host} login user password too_short\n")
    with dashboard.open_dashboard(config, in_sweep=False) as board:
        board.loggers()[0].log_metrics({"train/loss": 0.5}, 1)
    assert "W&B logs offline" in caplog.text and "must have 40+ characters, has 9. `wandb sync`" in caplog.text
    assert "too_short" not in caplog.text
    (run,) = wandb_runs(config.run_dir)
    assert run.exit_code == 0 and run.history[0]["train/loss"] == 0.5


@pytest.mark.slow
def test_a_newline_after_the_key_is_ignored(config, caplog, monkeypatch):
    monkeypatch.setenv("WANDB_API_KEY", "0" * 40 + "\n")
    with dashboard.open_dashboard(config, in_sweep=False):
        pass
    assert "cannot be reached" in caplog.text  # The key was accepted, and only the server is missing.
    assert [run.exit_code for run in wandb_runs(config.run_dir)] == [0]
