"""From a composed config to plain values."""

from typing import Any

import platformdirs
from hydra.core.hydra_config import HydraConfig
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import MissingMandatoryValue, OmegaConfBaseException

from mtl_sed.core.errors import UserError
from mtl_sed.distributed.gpus import jobs_that_fit

RESOLVERS: dict[str, Any] = {
    "user_cache_dir": lambda: platformdirs.user_cache_dir("mtl-sed"),
    "jobs_that_fit": jobs_that_fit,
    "unless_any": lambda value, *others: None if any(others) else value,
}


def register_resolvers() -> None:
    """Register the functions that the package's YAML files call."""
    for name, resolver in RESOLVERS.items():
        OmegaConf.register_new_resolver(name, resolver, replace=True)


def as_in_a_job(config: DictConfig) -> DictConfig:
    """Return the config without its `hydra` section, which moves to `HydraConfig` as in a running job."""
    HydraConfig.instance().set_config(config)
    return OmegaConf.masked_copy(config, [str(key) for key in config if key != "hydra"])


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
    if values.get("weighting", {}).get("name") == "learned":  # Learned weights ignore alpha, so all alphas are one run.
        values["alpha"] = None
    return values
