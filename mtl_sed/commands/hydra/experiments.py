"""How a stored run differs from the experiment that it is named after. Its config is only ever read as data."""

from collections.abc import Collection, Mapping
from functools import cache
from itertools import combinations
from pathlib import Path
from typing import Any

import yaml
from omegaconf import OmegaConf

from mtl_sed.commands.hydra.isolation import own_hydra
from mtl_sed.commands.hydra.overrides import CONFIG_DIR, LISTED_GROUPS, CommandLine
from mtl_sed.commands.hydra.resolving import as_in_a_job
from mtl_sed.commands.hydra.spelling import as_typed
from mtl_sed.commands.hydra.trials import Trials
from mtl_sed.core.errors import UserError
from mtl_sed.core.parts import TARGET
from mtl_sed.core.settings import dotted
from mtl_sed.planning.plan import AUTO, with_values
from mtl_sed.runs.folder import RunFolder
from mtl_sed.runs.identity import differences, flattened, is_under, unused_settings, used_settings

GROUPS = ("plan", "model", "stage1", "augment", "grouping", "weighting", "callbacks")
SECTIONS = {"plan": "model.features"}  # of the groups whose settings are not under their own name
SHOWN_ELSEWHERE = ("alpha", "seed", "dataset", "code", "planned")
UNWRITTEN = (None, False, [3, 3])  # the defaults of settings that no config file names
FREE_KEYS = ("grouping", "quotas", "weighting.auxiliary_shares")  # A run that lacks one of their keys has dropped it.


def planned_keys(run: RunFolder) -> list[str]:
    """Return the keys that the run's plan chose. Its config does not distinguish them from those that were given."""
    if not run.plan.exists():
        return []
    try:
        return list(dotted(yaml.safe_load(run.plan.read_bytes())))
    except (yaml.YAMLError, AttributeError):
        raise UserError(f"{run.plan} is damaged: it has no settings that can be read") from None


def changes_from_experiment(config: Mapping[str, Any], planned: Collection[str] = ()) -> list[str] | None:
    """Return the overrides, such as `model=small`, that give this config. None if its experiment is not built in.

    The `planned` settings count as `auto`, whatever values the data gave them.
    """
    if config["experiment"] not in _options("experiment") or config["dataset"]["name"] not in _options("dataset"):
        return None
    config = with_values(config, dict.fromkeys(planned or config.get("planned", ()), AUTO))
    named = (f"experiment={config['experiment']}", f"dataset={config['dataset']['name']}")
    choices: tuple[str, ...] = ()
    for group in GROUPS:
        if any(is_under(key.lstrip("+"), SECTIONS.get(group, group)) for key in _changes(config, named + choices)):
            rivals = [choices, *((*choices, f"{group}={choice}") for choice in _choices(group))]
            choices = min(rivals, key=lambda rival: len(rival) + len(_changes(config, named + rival)))
    rest = _changes(config, named + choices)
    return [*choices, *(f"{key}={as_typed(value)}" for key, value in rest.items())]


def _changes(config: Mapping[str, Any], overrides: tuple[str, ...]) -> dict[str, Any]:
    composed, stored = _composed(overrides), dotted(config)
    named, written = flattened(composed), dotted(composed)
    ignored = (*SHOWN_ELSEWHERE, *unused_settings(config))
    changes: dict[str, Any] = {}
    for key in differences(named, used_settings(config) | {"tasks": config["tasks"]}):
        if is_under(key, *ignored):
            continue
        if key not in stored:
            # A part that is turned off is one change, such as `teacher`, and not one for each of its settings.
            off = next((name for name, value in stored.items() if value is None and is_under(key, name)), None)
            if off or is_under(key.removeprefix("stage1."), *FREE_KEYS):  # Otherwise the run predates the setting.
                changes[off or key] = None
        elif key not in written and _is_passed_on(key, stored):
            changes[f"+{key}"] = stored[key]
        elif key in named or stored[key] not in UNWRITTEN:
            changes[key] = stored[key]
    return changes


def _is_passed_on(key: str, stored: Mapping[str, Any]) -> bool:
    """Tell whether a key is passed to Lightning's Trainer or a user's class, whose defaults may not be false or 0."""
    parts = [name.removesuffix(f".{TARGET}") for name in stored if name.endswith(f".{TARGET}")]
    return is_under(key, "trainer", "stage1.trainer", *parts)


@cache
def _composed(overrides: tuple[str, ...]) -> Any:
    with own_hydra():
        config = Trials(CommandLine.read("train", [])).composed(overrides)
        return OmegaConf.to_container(as_in_a_job(config), resolve=True) if config else {}


def _options(group: str) -> list[str]:
    return sorted(path.stem for path in Path(CONFIG_DIR, group).glob("*.yaml"))


def _choices(group: str) -> list[str]:
    options = _options(group)
    sizes = range(2, len(options) + 1) if group in LISTED_GROUPS else ()
    return [*options, *(as_typed([*several]) for size in sizes for several in combinations(options, size))]
