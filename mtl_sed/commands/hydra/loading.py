"""A training config from the command line's overrides, for a script or a notebook."""

from unittest.mock import patch

from hydra.core.hydra_config import HydraConfig
from hydra.core.utils import setup_globals
from hydra.errors import HydraException
from hydra.types import RunMode
from hydra.version import VersionBase
from omegaconf import OmegaConf
from packaging.version import Version

from mtl_sed.commands.hydra.advice import explain, explain_stray
from mtl_sed.commands.hydra.overrides import CommandLine
from mtl_sed.commands.hydra.resolving import register_resolvers, resolved
from mtl_sed.commands.hydra.trials import Trials
from mtl_sed.core.errors import UserError
from mtl_sed.runs.config import RunConfig


def load_config(*overrides: object) -> RunConfig:
    """The checked settings of `mtl-sed train OVERRIDES`. It leaves a Hydra application that calls it as it was.

    >>> load_config("experiment=demo", "alpha=0.8").alpha
    0.8
    """
    setup_globals()
    register_resolvers()
    line = CommandLine.read("train", [*map(str, overrides)])
    with (
        patch.object(VersionBase.instance(), "version_base", Version("1.3")),
        patch.object(HydraConfig.instance(), "cfg"),
    ):
        if line.strays:
            raise UserError(explain_stray(line))
        if line.options.multirun:
            raise UserError("load_config gives one run's settings; for a sweep, call it for each value")
        try:
            config = Trials(line).loader.load_configuration("train", line.overrides, RunMode.RUN)
        except (HydraException, ValueError) as error:
            raise UserError(explain(line, error) or str(error)) from None
        HydraConfig.instance().set_config(config)
        return RunConfig.parse(resolved(OmegaConf.masked_copy(config, [str(key) for key in config if key != "hydra"])))
