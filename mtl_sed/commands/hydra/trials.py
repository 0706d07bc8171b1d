"""Trying overrides without running anything, so that advice is given only if it works."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from hydra._internal.config_loader_impl import ConfigLoaderImpl
from hydra._internal.utils import create_config_search_path
from hydra.core.config_search_path import SearchPathQuery
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import IntervalSweep
from hydra.errors import HydraException
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from mtl_sed.commands.hydra.overrides import CONFIG_DIR, CommandLine
from mtl_sed.commands.hydra.resolving import as_in_a_job
from mtl_sed.core.errors import UserError
from mtl_sed.core.settings import TYPED, Settings, models_at


@dataclass
class Trials:
    line: CommandLine

    @cached_property
    def loader(self) -> ConfigLoaderImpl:
        search_path = create_config_search_path(self.line.options.config_path or CONFIG_DIR)
        if folder := self.line.options.config_dir:
            search_path.prepend("command-line", f"file://{Path(folder).absolute()}", SearchPathQuery("schema"))
        return ConfigLoaderImpl(search_path)

    @cached_property
    def _models(self) -> list[type[Settings]]:
        """The command's settings classes, its own first. They are imported late, since most of them load PyTorch."""
        if self.line.command == "train":
            from mtl_sed.runs.config import RunConfig

            return [RunConfig]
        if self.line.command == "check":
            from mtl_sed.commands.check import CheckConfig

            return [CheckConfig]
        from mtl_sed.commands.evaluate import EvaluationConfig
        from mtl_sed.datasets.readers import DatasetSettings

        return [EvaluationConfig, DatasetSettings]

    @cached_property
    def groups(self) -> dict[str, list[str]]:
        """The command's config groups, with their options."""
        default = self.composed([])
        names = [name for name in default.hydra.runtime.choices if "@" not in name] if default else []
        return {name: self.loader.get_group_options(name) for name in names}

    def composed(self, overrides: Sequence[str]) -> DictConfig | None:
        """Return the first job's config, or None if Hydra would refuse it or any other part of the sweep."""
        name, is_sweep = self.line.config_name, self.line.options.multirun
        try:
            if is_sweep:
                self.loader.load_configuration(name, list(overrides), RunMode.MULTIRUN)
            jobs = self._jobs(overrides) if is_sweep else [list(overrides)]
            configs = [self.loader.load_configuration(name, job, RunMode.RUN) for job in jobs]
        except (HydraException, ValueError):
            return None
        return configs[0]

    def check_sweep(self) -> None:
        """Raise any Hydra error now. A search would meet a misspelt choice only when it draws it, hours later."""
        name, overrides = self.line.config_name, self.line.overrides
        start = self.loader.load_configuration(name, overrides, RunMode.MULTIRUN)
        for job in self._jobs([*sweeper_params(start), *overrides]):
            self.loader.load_configuration(name, job, RunMode.RUN)

    def _jobs(self, overrides: Sequence[str]) -> Iterator[list[str]]:
        """Yield the first job's overrides, then those for each other group option. Only options add or remove keys."""
        columns = []
        for override in OverridesParser.create(self.loader).parse_overrides(list(overrides)):
            if isinstance(interval := override.value(), IntervalSweep):  # The start may be invalid, as alpha=0 is.
                columns.append([f"{override.get_key_element()}={interval.end}"])
            elif override.is_sweep_override():
                lines = [f"{override.get_key_element()}={value}" for value in override.sweep_string_iterator()]
                columns.append(lines if self.loader.get_group_options(override.key_or_group) else lines[:1])
            else:
                columns.append([str(override.input_line)])
        yield (first := [column[0] for column in columns])
        for index, column in enumerate(columns):
            yield from ([*first[:index], line, *first[index + 1 :]] for line in column[1:])

    def settings_beside(self, key: str) -> set[str]:
        """Return the keys that the code knows in the same section as `key`, whether or not a YAML file lists them."""
        parents = key.split(".")[:-1]
        models = (model for root in self._models for model in models_at(root, parents))
        return {".".join([*parents, name]) for model in models for name in model.known_keys()}

    def problems(self, config: DictConfig) -> set[str]:
        """Return the error messages that the command would give for these settings."""
        try:
            self._models[0].parse(OmegaConf.to_container(as_in_a_job(config), resolve=True))
        except (UserError, OmegaConfBaseException) as error:
            return set(str(error).removeprefix(f"{TYPED}: ").split("; "))
        return set()


def sweeper_params(config: DictConfig) -> list[str]:
    """Return the entries of hydra.sweeper.params that the command line does not replace, as overrides."""
    typed = {override.partition("=")[0] for override in config.hydra.overrides.task}
    return [f"{key}={values}" for key, values in (config.hydra.sweeper.get("params") or {}).items() if key not in typed]


def dotted(config: DictConfig | None) -> dict[str, Any]:
    """Return every dotted key with its unresolved value, including the keys of whole sections."""

    def walk(values: Any, prefix: str) -> Iterator[tuple[str, Any]]:
        for key, value in values.items() if isinstance(values, Mapping) else ():
            yield f"{prefix}{key}", value
            yield from walk(value, f"{prefix}{key}.")

    return dict(walk(config and OmegaConf.to_container(config), ""))
