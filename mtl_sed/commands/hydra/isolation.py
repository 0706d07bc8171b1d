"""Composing the package's configs in a process that may be running a Hydra application of the user's."""

from collections.abc import Iterator
from contextlib import contextmanager
from unittest.mock import patch

from hydra.core.config_store import ConfigStore
from hydra.core.hydra_config import HydraConfig
from hydra.core.plugins import Plugins
from hydra.core.utils import setup_globals
from hydra.version import VersionBase
from omegaconf.basecontainer import BaseContainer
from packaging.version import Version

from mtl_sed.commands.hydra.resolving import register_resolvers

HYDRAS_OWN = ("hydra", "_dummy_empty_config_.yaml")


@contextmanager
def own_hydra() -> Iterator[None]:
    """Set Hydra's and OmegaConf's global state as a command has it, and restore the caller's state afterwards."""
    Plugins.instance()  # Its first call stores the plugins' configs, which have to last.
    store = ConfigStore.instance()
    with (
        patch.object(VersionBase.instance(), "version_base", Version("1.3")),
        patch.object(HydraConfig.instance(), "cfg", None),
        # Hydra would take an application's structured config as the schema of any file of the same name.
        patch.object(store, "repo", {name: entry for name, entry in store.repo.items() if name in HYDRAS_OWN}),
        patch.dict(BaseContainer._resolvers),
    ):
        setup_globals()
        register_resolvers()
        yield
