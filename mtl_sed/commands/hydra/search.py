"""Defaults for Hydra's Optuna sweeper. A YAML file cannot hold them, since any other sweeper would refuse them."""

import sys
from typing import Any

from hydra.experimental.callback import Callback
from omegaconf import DictConfig, read_write

SAMPLER_SEED = 1


class SearchStart(Callback):
    def on_multirun_start(self, config: DictConfig, **kwargs: Any) -> None:
        sweeper = config.hydra.sweeper
        if not sweeper._target_.endswith("OptunaSweeper"):
            return
        # The plugin's own default is to minimise too, but that is an enum's member, and a user's value is a text.
        if isinstance(sweeper.direction, str) and sweeper.direction != "maximize":
            # Hydra would turn an exception here into a warning.
            sys.exit("error: a higher validation score is better; write hydra.sweeper.direction=maximize")
        with read_write(config.hydra):
            sweeper.direction = "maximize"
            # With a seed, the same command proposes the same trials and finds them finished. A stored study has
            # them already, and goes on with new ones.
            if sweeper.storage is None and "seed" in sweeper.sampler and sweeper.sampler.seed is None:
                sweeper.sampler.seed = SAMPLER_SEED
