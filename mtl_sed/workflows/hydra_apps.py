"""The commands that take Hydra's overrides."""

import os
import re
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import hydra
import platformdirs
from hydra.core.hydra_config import HydraConfig
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Quote, QuotedString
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
from mtl_sed.workflows.command import as_command
from mtl_sed.workflows.identity import decides_result, flattened
from mtl_sed.workflows.launch import Job, launch_alone, launch_in_sweep, record, summarise

# An installed package holds conf/; a checkout has it beside the package.
_PACKAGE = Path(__file__).parents[1]
CONFIG_DIR = str(_PACKAGE / "conf" if (_PACKAGE / "conf").is_dir() else _PACKAGE.parent / "conf")
PATH_KEY = re.compile(
    r"\w+_dir|run|out|export_scores|plot|pseudo_labels\.file|(stage1\.)?pretrained"
    r"|dataset\.(root|events|tags|scenes|unlabelled|split|recordings)"
)
OVERRIDE = re.compile(r"~[\w@]|\+*\w[\w./@]*=")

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
    """Hydra reads its overrides from `sys.argv`, in one unbroken row, and knows no flags but its own."""
    is_sweep = not {"-m", "--multirun"}.isdisjoint(arguments)
    words = [
        "as_json=true" if (command, word) == ("check", "--json") else _quoted(word, is_sweep) for word in arguments
    ]
    sys.argv[1:] = sorted(words, key=lambda word: not OVERRIDE.match(word))
    if command != "train":
        return {"evaluate": evaluate_app, "check": check_app}[command]()
    with as_command(), exiting_when_stopped():
        try:
            train_app()
        except SystemExit:  # a launcher that has lost a job gives up, but the others may have finished
            if (sweep := Sweep.current()) and (notes := sweep.end()) and not stopping.received():
                summarise(sweep, notes)
            raise
        if (sweep := Sweep.current()) and (notes := sweep.end()):
            summarise(sweep, notes)


def _quoted(override: str, is_sweep: bool) -> str:
    """Hydra's grammar refuses a path with accents, brackets, a tilde and the like unless it is in quotes."""
    key, _, value = override.partition("=")
    if PATH_KEY.fullmatch(key) and re.search(r"[^ -~]|[()\[\]=&#~'!;]", value) and value[0] not in "'\"":
        paths = value.split(",") if is_sweep and key != "sweep_dir" else [value]
        return f"{key}={','.join(QuotedString(path, Quote.single).with_quotes() for path in paths)}"
    return override
