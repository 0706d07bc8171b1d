"""The commands that take Hydra's overrides."""

import os
import sys
from argparse import ArgumentParser
from collections.abc import Callable, Sequence
from operator import call
from pathlib import Path
from typing import Any
from unittest.mock import patch

import hydra
import platformdirs
from hydra.core.hydra_config import HydraConfig
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.errors import HydraException
from hydra.experimental.callback import Callback
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import MissingMandatoryValue, OmegaConfBaseException

from mtl_sed import stopping
from mtl_sed.errors import UserError
from mtl_sed.launching.children import Outcome
from mtl_sed.launching.gpus import jobs_that_fit
from mtl_sed.launching.requeue import exiting_when_stopped
from mtl_sed.launching.sweep import Sweep, digest, run_name, safe_name
from mtl_sed.workflows.advice import explain, explain_stray
from mtl_sed.workflows.command import as_command
from mtl_sed.workflows.identity import decides_result, flattened
from mtl_sed.workflows.launch import Job, launch_alone, launch_in_sweep, record, summarise
from mtl_sed.workflows.overrides import CONFIG_DIR, CommandLine

OmegaConf.register_new_resolver("user_cache_dir", lambda: platformdirs.user_cache_dir("mtl-sed"))
OmegaConf.register_new_resolver("jobs_that_fit", jobs_that_fit)
OmegaConf.register_new_resolver("unless_any", lambda value, *others: None if any(others) else value)


def resolved(config: DictConfig) -> Any:
    if isinstance(OmegaConf.select(config, "experiment", throw_on_resolution_failure=False), DictConfig):
        raise UserError("an experiment's file has to start with the line: # @package _global_")
    try:
        values: Any = OmegaConf.to_container(config, resolve=True, throw_on_missing=True)
    except MissingMandatoryValue as error:
        raise UserError(f"{error.full_key} is required: add {error.full_key}=... to the command") from None
    except OmegaConfBaseException as error:
        raise UserError(f"{error.full_key}: {str(error).splitlines()[0]}") from None
    if isinstance(stage1 := values.get("stage1"), dict) and "model" not in stage1:
        raise UserError("this experiment has no stage 1 to change; add stage1=cnn14 or stage1=narrow, and drop the +")
    if values.get("weighting", {}).get("name") == "learned":  # one run, whichever alpha the experiment or sweep has
        values["alpha"] = None
    return values


class SweepStart(Callback):
    """Tells the jobs what only the process that starts a sweep knows."""

    def on_multirun_start(self, config: DictConfig, **kwargs: Any) -> None:
        listed = [f"{key}={values}" for key, values in (config.hydra.sweeper.get("params") or {}).items()]
        overrides = OverridesParser.create().parse_overrides([*listed, *config.hydra.overrides.task])
        swept = sorted({override.key_or_group for override in overrides if override.is_sweep_override()})
        keys = {override.input_line: override.key_or_group for override in overrides}
        lines = sorted(str(line) for line, key in keys.items() if decides_result(key) or key == "dataset.root")
        os.environ["MTL_SED_SWEEP_NAME"] = "_".join([*(safe_name(key.split(".")[-1]) for key in swept), digest(lines)])
        Sweep.begin(Path(config.hydra.sweep.dir), swept)


@hydra.main(CONFIG_DIR, "train", version_base="1.3")
def train_app(config: DictConfig) -> None:
    # Under a launcher this is all that runs in the job's process.
    with as_command(), exiting_when_stopped():
        if HydraConfig.get().mode == RunMode.MULTIRUN:
            return _run_job(config, HydraConfig.get())
        values = resolved(config)
        default = f"runs/{run_name(values)}_{digest([flattened(values), values['dataset']])}"
        launch_alone(Job(values | {"run_dir": values["run_dir"] or default}, has_own_folder=bool(values["run_dir"])))


def _run_job(config: DictConfig, hydra_config: Any) -> None:
    if not (sweep := Sweep.current()):
        raise UserError("this job has lost the sweep's environment variables; the launcher has to export them")
    number, folder = hydra_config.job.num, Path(hydra_config.runtime.output_dir)
    try:
        values = resolved(config)
    except UserError as error:
        return record(sweep, number, f"job{number}", Outcome.of(error))
    overrides = dict(override.lstrip("+~").partition("=")[::2] for override in hydra_config.overrides.task)
    name = sweep.job_name(values, overrides)
    values["run_dir"] = str(folder if hydra_config.sweep.subdir else folder / name)
    side_by_side = hydra_config.launcher._target_.endswith("JoblibLauncher")
    launch_in_sweep(Job(values, number, side_by_side), sweep, name)


@hydra.main(CONFIG_DIR, "evaluate", version_base="1.3")
def evaluate_app(config: DictConfig) -> None:
    with as_command():
        values = resolved(config)
        from mtl_sed.workflows.evaluate import EvaluationConfig, evaluate

        evaluate(EvaluationConfig.parse(values))


@hydra.main(CONFIG_DIR, "check", version_base="1.3")
def check_app(config: DictConfig) -> None:
    with as_command():
        values = resolved(config)
        from mtl_sed.workflows.check import CheckConfig, check

        check(CheckConfig.parse(values))


def run_command(command: str, arguments: Sequence[str]) -> None:
    # Python 3.14 checks that a flag's help is text, and one of Hydra's is not.
    with as_command(), patch.object(ArgumentParser, "_check_help", create=True):
        line = CommandLine.read(command, arguments)
        if line.strays:
            raise UserError(explain_stray(line))
        if command != "train":
            return _run_app({"evaluate": evaluate_app, "check": check_app}[command], line)
        with exiting_when_stopped():
            try:
                _run_app(train_app, line)
            except (SystemExit, Exception):  # a launcher that has lost a job gives up, but others may have finished
                if (sweep := Sweep.current()) and (notes := sweep.end()) and not stopping.received():
                    summarise(sweep, notes)
                raise
            if (sweep := Sweep.current()) and (notes := sweep.end()):
                summarise(sweep, notes)


def _run_app(app: Callable[[], None], line: CommandLine) -> None:
    sys.argv[1:] = [*line.overrides, *line.flags]
    try:
        with patch("hydra._internal.utils.run_and_report", call):  # which would print Hydra's advice, and exit
            app()
    except (HydraException, ValueError) as error:
        if os.environ.get("HYDRA_FULL_ERROR") == "1" or not (message := explain(line, error)):
            raise
        raise UserError(message) from None
