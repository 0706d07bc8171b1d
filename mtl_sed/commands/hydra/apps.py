"""The commands that take Hydra's overrides."""

import os
import sys
from collections.abc import Callable, Sequence
from operator import call
from pathlib import Path
from typing import Any
from unittest.mock import patch

import hydra
from hydra.core.hydra_config import HydraConfig
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.errors import HydraException
from hydra.experimental.callback import Callback
from hydra.types import RunMode
from omegaconf import DictConfig

from mtl_sed.commands.hydra.advice import explain, explain_stray
from mtl_sed.commands.hydra.isolation import own_hydra
from mtl_sed.commands.hydra.overrides import CONFIG_DIR, CommandLine, lenient_help
from mtl_sed.commands.hydra.resolving import register_resolvers, resolved
from mtl_sed.commands.hydra.trials import Trials, sweeper_params
from mtl_sed.commands.process import as_command
from mtl_sed.commands.sweep import Sweep
from mtl_sed.commands.train import launch_alone, launch_in_sweep, record, summarise
from mtl_sed.core.errors import UserError
from mtl_sed.distributed import stopping
from mtl_sed.distributed.children import Outcome
from mtl_sed.distributed.requeue import exiting_when_stopped
from mtl_sed.runs.identity import decides_result
from mtl_sed.runs.job import Job
from mtl_sed.runs.naming import digest, safe_name


class SweepStart(Callback):
    """Tells the jobs what only the process that starts a sweep knows."""

    def on_multirun_start(self, config: DictConfig, **kwargs: Any) -> None:
        overrides = OverridesParser.create().parse_overrides([*sweeper_params(config), *config.hydra.overrides.task])
        swept = sorted({override.key_or_group for override in overrides if override.is_sweep_override()})
        keys = {override.input_line: override.key_or_group for override in overrides}
        lines = sorted(str(line) for line, key in keys.items() if decides_result(key) or key == "dataset.root")
        os.environ["MTL_SED_SWEEP_NAME"] = "_".join([*(safe_name(key.split(".")[-1]) for key in swept), digest(lines)])
        Sweep.begin(Path(config.hydra.sweep.dir), swept)
        if _runs_side_by_side(config.hydra):
            from mtl_sed.distributed.pool import use_patient_pool

            use_patient_pool()


def _runs_side_by_side(hydra_config: Any) -> bool:
    return hydra_config.launcher._target_.endswith("JoblibLauncher")


@hydra.main(CONFIG_DIR, "train", version_base="1.3")
def train_app(config: DictConfig) -> float:
    """Train, and return the validation score for a sweeper to compare. A test score must never guide a search."""
    # Under a launcher this is all that runs in the job's process.
    with as_command(), exiting_when_stopped():
        if HydraConfig.get().mode == RunMode.MULTIRUN:
            return _run_job(config, HydraConfig.get())
        return launch_alone(Job(resolved(config)))


def _run_job(config: DictConfig, hydra_config: Any) -> float:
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
    return launch_in_sweep(Job(values, number, _runs_side_by_side(hydra_config)), sweep, name)


@hydra.main(CONFIG_DIR, "evaluate", version_base="1.3")
def evaluate_app(config: DictConfig) -> None:
    with as_command():
        values = resolved(config)
        from mtl_sed.commands.evaluate import EvaluationConfig, evaluate

        evaluate(EvaluationConfig.parse(values))


@hydra.main(CONFIG_DIR, "check", version_base="1.3")
def check_app(config: DictConfig) -> None:
    with as_command():
        values = resolved(config)
        from mtl_sed.commands.check import CheckConfig, check

        check(CheckConfig.parse(values))


def run_command(command: str, arguments: Sequence[str]) -> None:
    with as_command(), lenient_help():
        register_resolvers()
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
        if line.options.multirun:
            with own_hydra():
                Trials(line).check_sweep()
        with patch("hydra._internal.utils.run_and_report", call):  # The original prints Hydra's advice and exits.
            app()
    except (HydraException, ValueError) as error:
        with own_hydra():
            if os.environ.get("HYDRA_FULL_ERROR") == "1" or not (message := explain(line, error)):
                raise
        raise UserError(message) from None
