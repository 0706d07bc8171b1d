"""How a stored run differs from the experiment that it is named after."""

from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any

from hydra import compose, initialize_config_dir
from hydra.errors import HydraException
from omegaconf import OmegaConf

from mtl_sed.commands.hydra.overrides import CONFIG_DIR
from mtl_sed.commands.hydra.resolving import register_resolvers
from mtl_sed.runs.identity import differences, flattened, is_under, unused_settings, used_settings

GROUPS = ("model", "stage1", "augment", "grouping", "weighting")
SHOWN_ELSEWHERE = ("alpha", "seed", "dataset", "code")
UNWRITTEN = (None, False, [3, 3])  # what the settings that no config file names are by default


def changes_from_experiment(config: Mapping[str, Any]) -> list[str] | None:
    """As overrides, such as `model=small`. It is None for an experiment that is not one of the package's."""
    if config["experiment"] not in _options("experiment") or config["dataset"]["name"] not in _options("dataset"):
        return None
    named = (f"experiment={config['experiment']}", f"dataset={config['dataset']['name']}")
    choices: tuple[str, ...] = ()
    for group in GROUPS:
        if any(is_under(key, group) for key in _changes(config, named + choices)):
            rivals = [choices, *((*choices, f"{group}={option}") for option in _options(group))]
            choices = min(rivals, key=lambda rival: len(rival) + len(_changes(config, named + rival)))
    rest = _changes(config, named + choices)
    return [*choices, *(f"{key}={_as_typed(value)}" for key, value in rest.items())]


def _changes(config: Mapping[str, Any], overrides: tuple[str, ...]) -> dict[str, Any]:
    named, used = _composed(overrides), used_settings(config) | {"tasks": config["tasks"]}
    ignored = (*SHOWN_ELSEWHERE, *unused_settings(config))
    return {
        _up_to_null(key, config): now
        for key, (_, now) in differences(named, used).items()
        if not is_under(key, *ignored) and (key in named or now not in UNWRITTEN)
    }


def _up_to_null(key: str, config: Any) -> str:
    """A part that is turned off is one change, such as `teacher`, and not one for each of its settings."""
    name, _, rest = key.partition(".")
    return f"{name}.{_up_to_null(rest, config[name])}" if rest and config.get(name) is not None else name


@cache
def _composed(overrides: tuple[str, ...]) -> dict[str, Any]:
    register_resolvers()
    try:
        with initialize_config_dir(CONFIG_DIR, version_base="1.3"):
            config = compose("train", list(overrides))
    except HydraException:
        return {}
    config.experiment = None  # its value comes from a running Hydra
    values: Any = OmegaConf.to_container(config, resolve=True)
    return flattened(values)


def _options(group: str) -> list[str]:
    return sorted(path.stem for path in Path(CONFIG_DIR, group).glob("*.yaml"))


def _as_typed(value: object) -> str:
    if isinstance(value, list):
        return f"[{','.join(map(_as_typed, value))}]"
    return "null" if value is None else str(value).lower() if isinstance(value, bool) else str(value)
