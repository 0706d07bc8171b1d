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
from hydra.core.override_parser.types import Quote, QuotedString
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import MissingMandatoryValue, OmegaConfBaseException

from mtl_sed.errors import UserError
from mtl_sed.workflows.command import as_command

# An installed package holds conf/; a checkout has it beside the package.
_PACKAGE = Path(__file__).parents[1]
CONFIG_DIR = str(_PACKAGE / "conf" if (_PACKAGE / "conf").is_dir() else _PACKAGE.parent / "conf")
PATH_KEY = re.compile(r"\w+_dir|run|out|export_scores|plot|dataset\.root|pseudo_labels\.file|(stage1\.)?pretrained")

OmegaConf.register_new_resolver("user_cache_dir", lambda: platformdirs.user_cache_dir("mtl-sed"))
# Huge pages spare a CPU step most of its page faults. PyTorch reads this when it first allocates.
os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")


def resolved(config: DictConfig) -> Any:
    try:
        return OmegaConf.to_container(config, resolve=True, throw_on_missing=True)
    except MissingMandatoryValue as error:
        raise UserError(f"{error.full_key} is required: add {error.full_key}=... to the command") from None
    except OmegaConfBaseException as error:
        raise UserError(f"{error.full_key}: {str(error).splitlines()[0]}") from None


@hydra.main(CONFIG_DIR, "train", version_base="1.3")
def train_app(config: DictConfig) -> None:
    with as_command():
        values = resolved(config)
        in_sweep = HydraConfig.get().mode == RunMode.MULTIRUN
        if in_sweep:
            values["run_dir"] = HydraConfig.get().runtime.output_dir
        from mtl_sed.workflows.config import RunConfig
        from mtl_sed.workflows.run_folder import RunFolder
        from mtl_sed.workflows.train import train

        run = RunConfig.parse(values)
        if in_sweep and RunFolder(run.run_dir).has_finished(run.model_dump(mode="json")):
            print(f"Skipped, since it has finished: {run.run_dir}")
        else:
            train(run)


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
    """Hydra reads its overrides from `sys.argv`, and knows no flags but its own."""
    sys.argv[1:] = ["as_json=true" if (command, word) == ("check", "--json") else _quoted(word) for word in arguments]
    {"train": train_app, "evaluate": evaluate_app, "check": check_app}[command]()


def _quoted(override: str) -> str:
    """Hydra's grammar refuses a path with accents, brackets or an equals sign unless it is in quotes."""
    key, _, value = override.partition("=")
    if PATH_KEY.fullmatch(key) and re.search(r"[^ -~]|[()\[\]=&#]", value) and value[0] not in "'\"":
        return f"{key}={QuotedString(value, Quote.single).with_quotes()}"
    return override
