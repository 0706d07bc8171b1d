"""The commands that take Hydra's overrides."""

import os
from pathlib import Path
from typing import Any

import hydra
import platformdirs
from hydra.core.hydra_config import HydraConfig
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import MissingMandatoryValue, OmegaConfBaseException

from mtl_sed.errors import UserError
from mtl_sed.workflows.command import as_command

# An installed package holds conf/; a checkout has it beside the package.
_PACKAGE = Path(__file__).parents[1]
CONFIG_DIR = str(_PACKAGE / "conf" if (_PACKAGE / "conf").is_dir() else _PACKAGE.parent / "conf")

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
        if HydraConfig.get().mode == RunMode.MULTIRUN:
            values["run_dir"] = HydraConfig.get().runtime.output_dir
        from mtl_sed.workflows.config import RunConfig
        from mtl_sed.workflows.train import train

        train(RunConfig.parse(values))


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
