"""A training config from the command line's overrides, for a script or a notebook."""

from hydra.errors import HydraException
from hydra.types import RunMode

from mtl_sed.commands.hydra.advice import explain, explain_stray
from mtl_sed.commands.hydra.isolation import own_hydra
from mtl_sed.commands.hydra.overrides import CommandLine
from mtl_sed.commands.hydra.resolving import as_in_a_job, resolved
from mtl_sed.commands.hydra.trials import Trials
from mtl_sed.core.errors import UserError
from mtl_sed.runs.config import RunConfig


def load_config(*overrides: object) -> RunConfig:
    """Return the checked settings of `mtl-sed train OVERRIDES`, without disturbing a calling Hydra application.

    >>> load_config("experiment=demo", "alpha=0.8").alpha
    0.8
    """
    words = [str(word) for given in overrides for word in (given if isinstance(given, list | tuple) else [given])]
    line = CommandLine.read("train", words)
    with own_hydra():
        if line.strays:
            raise UserError(explain_stray(line))
        if line.options.multirun:
            raise UserError("load_config gives one run's settings; for a sweep, call it for each value")
        try:
            config = Trials(line).loader.load_configuration(line.config_name, line.overrides, RunMode.RUN)
        except (HydraException, ValueError) as error:
            raise UserError(explain(line, error) or str(error)) from None
        return RunConfig.parse(resolved(as_in_a_job(config)))
