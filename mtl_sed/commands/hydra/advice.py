"""Turning Hydra's errors into one line that says what to type instead."""

import re
import shlex
from collections.abc import Iterable, Sequence
from itertools import chain
from pathlib import Path

from hydra.errors import HydraException, MissingConfigException, OverrideParseException
from omegaconf import DictConfig

from mtl_sed.commands.hydra.overrides import LISTED_GROUPS, CommandLine
from mtl_sed.commands.hydra.spelling import as_typed, quoted
from mtl_sed.commands.hydra.trials import Trials, dotted, sweeper_params
from mtl_sed.core.errors import nearest
from mtl_sed.core.parts import TARGET

# Hydra's errors name the override at fault in their text alone.
UNKNOWN_KEY = re.compile(r"Could not override '([^']+)'")
TAKEN_KEY = re.compile(r"An item is already at '([^']+)'")
SEVERAL_VALUES = re.compile(r"(?:Ambiguous value for argument|Sweep parameters) '(.+)'")
ODD_INTERVAL = "The `low` value must be"  # in Optuna's words
NO_INTERVALS = "does not support sweep type"
NO_OPTUNA = "Could not find 'hydra/sweeper/optuna'"
ODD_OPTION = "Config group override must be"
ODD_FLAGS = ("The --resolve flag", "Only one of --run")
OPTION = re.compile(r"[\w./-]++(?!\()")  # among those of a,b or [a,b] or choice(a,b)
MOST_COMPANIONS = 2  # the most other keys that an added key may need; more means its section is absent


def explain(line: CommandLine, error: Exception) -> str | None:
    """Return advice for an error, or None if the error is not about the command line."""
    trials, text = Trials(line), str(error)
    if text.startswith(ODD_INTERVAL):
        return f"an interval cannot be searched: {text}"
    if not isinstance(error, HydraException) and not text.startswith((ODD_OPTION, *ODD_FLAGS)):
        return None
    if isinstance(error, OverrideParseException):
        return _unreadable(error.override)
    if NO_OPTUNA in text:
        return "hydra/sweeper=optuna needs Hydra's Optuna plugin; install it with: pip install 'mtl-sed[optuna]'"
    if NO_INTERVALS in text:
        return "an interval has no list of values to go through; add hydra/sweeper=optuna to search it"
    if isinstance(error, MissingConfigException) or text.startswith(ODD_OPTION):
        return _unknown_option(trials) or text.splitlines()[0]
    if found := SEVERAL_VALUES.search(text):
        return _several_values(trials, found[1])
    for override in line.overrides:
        key, value = _split(override)
        if key in TAKEN_KEY.findall(text):
            return f"{key} needs no +; write {_typed([override.lstrip('+')])}"
        if key in UNKNOWN_KEY.findall(text):
            return _unknown_key(trials, key, value)
    if (unknown := UNKNOWN_KEY.search(text)) and (start := trials.composed(line.overrides)):
        for key, value in map(_split, sweeper_params(start)):
            if key == unknown[1]:
                return (
                    f"the config has no {key}, of hydra.sweeper.params; {_advice(trials, line.overrides, key, value)}"
                )
    cause = str(error.__cause__ or error.__context__ or "").partition("\n")[0]
    return ": ".join(filter(None, [" ".join(text.split()), cause]))


def explain_stray(line: CommandLine) -> str:
    """Return advice for a word that is neither KEY=VALUE nor a known flag, such as fdy_mtl or --alpha 0.5."""
    trials, (word, *later) = Trials(line), line.strays
    start = f"{word} is not understood, since settings are written as KEY=VALUE"
    key, _, value = word.lstrip("-").partition("=")
    if word.startswith("-") and (flag := nearest(word.partition("=")[0], line.known_flags, 0.8)):
        return f"{word} is not an option; perhaps you meant {flag}"
    for group, options in trials.groups.items():
        if word in options:
            return f"{start}; write {group}={word}"
    if "dataset" in trials.groups and not word.startswith("-") and ("/" in word or Path(word).is_dir()):
        return f"{start}; write {_typed([f'dataset.root={word}'])}"
    value = value or next((word for word in later if word != "=" and not word.startswith("--")), "")
    key, others = key.replace("-", "_"), [o for o in line.overrides if _split(o)[0] in trials.groups]
    if key in trials.groups or key in dotted(trials.composed(others)):
        return f"{start}; write {_typed([key + '=' + (value or '...')])}"
    if not value:
        return f"{start}; {_help(trials)}"
    return f"{start}; {_advice(trials, others, key, value)}"


def _unknown_key(trials: Trials, key: str, value: str) -> str:
    # Hydra applies the groups' options first, and then the values in order, so those before this one are sound.
    keys = [_split(override)[0] for override in trials.line.overrides]
    others = [
        override
        for index, override in enumerate(trials.line.overrides)
        if index < keys.index(key) or keys[index] in trials.groups or _adds_a_class(override)
    ]
    if not trials.composed(others):  # in a sweep, an earlier one may suit only some of the jobs
        others = [override for override in others if _split(override)[0] in trials.groups]
    return f"the config has no {key}; {_advice(trials, others, key, value)}"


def _adds_a_class(override: str) -> bool:
    """Tell whether an override adds a `_target_`, which lets other keys anywhere in the command be its arguments."""
    return override.startswith("+") and _split(override)[0].endswith(TARGET)


def _advice(trials: Trials, others: Sequence[str], key: str, value: str) -> str:
    group = next((group for group in trials.groups if key.startswith(f"{group.replace('/', '.')}.")), "")
    rest = [override for override in others if _split(override)[0] != group]
    # The variants are the command as typed, under the key "", and the command with each option of the key's group.
    variants = {"": list(others)} | {choice: [*rest, choice] for choice in _choices(trials, others, group)}
    held = {choice: dotted(trials.composed(overrides)) for choice, overrides in variants.items()}

    def ways(key: str) -> list[str]:
        """List the ways to set the key: directly, after choosing an option that has it, or with a +."""
        found, override = [], f"{key}={value}"
        for choice, overrides in variants.items():
            if (key in held[choice] or key in trials.groups) and (config := trials.composed([*overrides, override])):
                if not choice:
                    return [_typed([override])]
                needed = [name for name, given in dotted(config).items() if given == "???"]
                found.append(_typed([choice, override, *(f"{n}=..." for n in needed if not n.startswith("hydra."))]))
        if found:
            return found + [way for way in [_typed([f"+{override}"])] if _added(trials, others, key, value) == way]
        for choice in variants if group and group not in held[""] else [""]:
            if added := _added(trials, variants[choice], key, value):
                return [f"{choice} {added}".lstrip()]
        return []

    known = {*trials.groups, *chain(*held.values()), *trials.settings_beside(key)}
    exact = ways(key)
    section = key.rpartition(".")[0]
    if key.endswith(TARGET) or f"{section}.{TARGET}" in held[""]:  # A class's argument is no other section's setting.
        known = {other for other in known if other.rpartition(".")[0] == section}
    if key not in known and (meant := _nearest_key(key, known)) and (near := ways(meant)):
        return f"perhaps you meant {', or '.join([*near, *exact])}"
    return f"write {', or '.join(exact)}" if exact else _help(trials)


def _choices(trials: Trials, others: Sequence[str], group: str) -> list[str]:
    """Return an override for each of a group's options. If the group takes a list, options already given are kept."""
    given = [value for key, value in map(_split, others) if key == group and group in LISTED_GROUPS]
    lists = [value for value in given if re.fullmatch(r"\w+|\[[^]]*]", value)]  # The others are sweeps.
    kept = [name for value in lists for name in OPTION.findall(value) if name != "none"]
    options = [option for option in trials.groups.get(group, ()) if option not in kept]
    return [f"{group}={as_typed([*kept, option] if kept else option)}" for option in options]


def _added(trials: Trials, others: Sequence[str], key: str, value: str) -> str:
    """Return the override with a +, and any others that it needs. Return "" if the code has no such setting."""
    beside, override = trials.settings_beside(key), f"+{key}={value}"
    if key.startswith("hydra."):
        return ""
    if not ((before := trials.composed(others)) and (after := trials.composed([*others, override]))):
        return ""
    if beside and key not in beside and f"{key.rpartition('.')[0]}.{TARGET}" not in dotted(after):
        return ""
    new = trials.problems(after) - trials.problems(before)
    missing = sorted(text.partition(":")[0] for text in new if text.endswith(": Field required"))
    against_value = (f"{key}=", f"{key}.", f"{key.rpartition('.')[0]}: ")
    if key in beside and (refusals := sorted(text for text in new if text.startswith(against_value))):
        return f"+{key}=... with another value ({refusals[0]})"
    if len(new) > len(missing) or not set(missing) <= beside or len(missing) > MOST_COMPANIONS:
        return ""
    return _typed([override, *(f"+{name}=..." for name in missing), *_listing_task(trials, after, key)])


def _listing_task(trials: Trials, config: DictConfig, key: str) -> list[str]:
    """Return an override that adds a user's task to `tasks`, if it is missing there and so would go unused."""
    if not (task := re.fullmatch(rf"task\.(\w+)\.{TARGET}", key)) or task[1] in config.tasks:
        return []
    is_listed_later = any(_split(override)[0] == "tasks" and task[1] in override for override in trials.line.overrides)
    return [] if is_listed_later else [f"tasks={as_typed([*config.tasks, task[1]])}"]


def _nearest_key(key: str, known: Iterable[str]) -> str | None:
    """Guess the intended key: a similar name in its section, the same name in another, or a similar one anywhere."""
    section, _, name = key.rpartition(".")
    known = sorted((k for k in known if key.startswith("hydra") or not k.startswith("hydra.")), key=len, reverse=True)
    anywhere = {re.split("[./]", other)[-1]: other for other in known}  # the shortest key with each name
    beside = {other.rpartition(".")[2]: other for other in known if other.rpartition(".")[0] == section}
    in_full = dict(zip(known, known, strict=True))
    searches = [
        (name, beside, 0.8),
        (key, in_full, 0.9),
        (name, anywhere, 1),
        (name, beside, 0.7),
        (name, anywhere, 0.7),
    ]
    return next((keys[found] for word, keys, likeness in searches if (found := nearest(word, keys, likeness))), None)


def _unknown_option(trials: Trials) -> str | None:
    for group, value in map(_split, trials.line.overrides):
        options = trials.groups.get(group, [])
        for name in OPTION.findall(value) or [value] if options and f"~{group}" not in trials.line.overrides else ():
            if name not in options:
                meant = nearest(name, options)
                mended = f"{group}=" + re.sub(rf"(?<![\w./-]){re.escape(name)}(?![\w./-])", meant or "", value)
                advice = f"perhaps you meant {_typed([mended])}" if meant else f"choose from {', '.join(options)}"
                if name == "null" and group == "stage1":
                    advice = "write '~stage1'"
                return f"there is no {group}={name}; {advice}"
    return None


def _several_values(trials: Trials, override: str) -> str:
    key, value = _split(override)
    if "interval(" in value and trials.line.command == "train":
        return f"{override} is a range to search; add -m hydra/sweeper=optuna"
    if key in LISTED_GROUPS and "[" not in value and "(" not in value:
        return f"{override} gives several values; add -m for a run with each, or write {_typed([f'{key}=[{value}]'])}"
    if isinstance(dotted(trials.composed([])).get(key), list):
        return f"{key} takes a list; write {_typed([f'{key}=[{value}]'])}"
    sweep = "add -m for a run with each, or " if trials.line.command == "train" else ""
    return f"{override} gives several values; {sweep}write {_typed([f'{key}={quoted(value)}'])} for one text"


def _unreadable(override: str) -> str:
    key, _, value = override.partition("=")
    if value.startswith(("[", "{", "$", "'", '"')) or not value:
        return f"{override} cannot be read; close each bracket and quote, as in {key}=[a,b] or \"{key}='a b'\""
    return f"{override} has characters that need quotes; write {_typed([f'{key}={quoted(value)}'])}"


def _help(trials: Trials) -> str:
    return f"`mtl-sed {trials.line.command} --help` lists the settings"


def _split(override: str) -> tuple[str, str]:
    key, _, value = override.lstrip("+~").partition("=")
    return key, value


def _typed(overrides: Iterable[str]) -> str:
    """Join overrides into a command line, quoted for a shell."""

    def typed(word: str) -> str:
        return f'"{word}"' if "'" in word and not re.search(r'["$`!\\]', word) else shlex.quote(word)

    return " ".join(map(typed, overrides))
