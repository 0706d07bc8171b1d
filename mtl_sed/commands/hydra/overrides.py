"""From the words that a user types to those that Hydra takes."""

import re
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from unittest.mock import patch

from hydra._internal.utils import get_args_parser

from mtl_sed.commands.hydra.agent import from_agent
from mtl_sed.commands.hydra.spelling import as_typed, quoted
from mtl_sed.core.errors import UserError

# An installed package holds conf/; a checkout has it beside the package.
_PACKAGE = Path(__file__).parents[2]
CONFIG_DIR = str(_PACKAGE / "conf" if (_PACKAGE / "conf").is_dir() else _PACKAGE.parent / "conf")
PATH_KEY = re.compile(
    r"\+*(\w+_dir|run|out|export_scores|plot|distil_from|pseudo_labels\.file|(stage1\.)?(pretrained|encoder\.name)"
    r"|dataset\.(root|events|tags|scenes|unlabelled|split|recordings|labelled))"
)
OVERRIDE = re.compile(r"~[\w@]|\+*\w[\w./@]*=")
ENCODER = re.compile(r"\+*(?P<key>(stage1\.)?encoder)=(?P<name>[^{].*)")
CHOICE = re.compile(r"\+*(?P<group>\w[\w/]*)=(?P<option>[^{].*)")
DEVICE = re.compile(r"(?P<kind>auto|cpu)|(cuda|gpu)(:(?P<index>\d+))?")
OWN_FLAGS = {"train": ["--device", "--trust"], "evaluate": ["--device", "--trust"], "check": ["--json"]}
LISTED_GROUPS = ("callbacks",)  # Several of their options may be chosen at once, as in callbacks=[a,b].


@dataclass(frozen=True)
class CommandLine:
    command: str
    overrides: list[str]
    flags: list[str]  # Hydra's own, with their values
    options: Namespace  # what those flags mean
    strays: list[str]  # words and flags that neither Hydra nor the command knows
    known_flags: list[str]

    @classmethod
    def read(cls, command: str, arguments: Sequence[str]) -> "CommandLine":
        """Sort the arguments into overrides and flags. Hydra needs all overrides together, and knows only its flags."""
        with lenient_help():
            parser = get_args_parser()
        parser.prog, parser.usage = f"mtl-sed {command}", "%(prog)s KEY=VALUE ... [-m] [--help]"
        known_flags = [*parser._option_string_actions, *OWN_FLAGS[command]]
        words = list(_spelt_out(command, _rejoined([*from_agent(arguments)])))
        overrides = list(filter(OVERRIDE.match, words))
        rest = [word for word in words if not OVERRIDE.match(word)]
        options, unknown = parser.parse_known_args(rest)
        if options.config_dir and not Path(options.config_dir).is_dir():
            raise UserError(f"--config-dir {options.config_dir} is not a folder")
        strays = [word for word in rest if word in (*options.overrides, *unknown)]
        flags = [word for word in rest if word not in strays]
        has_run = any(override.startswith("run=") for override in overrides)
        if command == "evaluate" and strays and not (has_run or strays[0].startswith("-")):
            overrides.insert(0, f"run={quoted(strays.pop(0))}")
        overrides = [_with_paths_quoted(_as_choice(command, override), options.multirun) for override in overrides]
        return cls(command, overrides, flags, options, strays, known_flags)

    @property
    def config_name(self) -> str:
        return self.options.config_name or self.command


def lenient_help() -> AbstractContextManager[object]:
    """Turn off the check of Python 3.14 and later that a flag's help is text, which one of Hydra's flags fails."""
    return patch.object(ArgumentParser, "_check_help", create=True)


def _rejoined(arguments: Sequence[str]) -> list[str]:
    """Rejoin lists such as tasks=[events, acc], which the shell splits at the space."""
    words: list[str] = []
    for word in arguments:
        key, _, value = words[-1].partition("=") if words else ("", "", "")
        is_open = value.startswith(("[", "{")) and sum(map(value.count, "[{")) > sum(map(value.count, "]}"))
        if is_open and not (PATH_KEY.fullmatch(key) or OVERRIDE.match(word)):
            words[-1] += f" {word}"
        else:
            words.append(word)
    return words


def _spelt_out(command: str, arguments: Sequence[str]) -> Iterator[str]:
    """Yield the arguments, with the command's own flags, such as --device, rewritten as overrides."""
    words, trusted = iter(arguments), []
    for word in words:
        flag, has_value, value = word.partition("=")
        if (command, word) == ("check", "--json"):
            yield "as_json=true"
        elif (command != "check" and flag == "--device") or (command, flag) == ("train", "device"):
            yield from _device_overrides(command, value if has_value else next(words, ""))
        elif command != "check" and flag == "--trust":
            trusted += _modules(value if has_value else next(words, ""))
        elif command == "evaluate" and has_value and Path(word, "run.json").is_file():
            yield f"run={quoted(word)}"  # a folder whose name looks like an override
        else:
            yield word
    if trusted:
        yield f"trust={as_typed(trusted)}"


def _modules(text: str) -> list[str]:
    names = [name.strip() for name in text.split(",")]
    if not all(re.fullmatch(r"\w+(\.\w+)*", name) for name in names):
        raise UserError(f"--trust takes names of modules, such as mine for mine.py{f', not {text}' if text else ''}")
    return names


def _device_overrides(command: str, name: str) -> list[str]:
    if not (device := DEVICE.fullmatch(name.lower())):
        raise UserError(f"--device takes auto, cpu, cuda or cuda:N{f', not {name}' if name else ''}")
    if command == "evaluate":
        return [f"device={device[0]}"]
    card = [f"trainer.devices=[{int(device['index'])}]"] if device["index"] else []
    return [f"trainer.accelerator={device['kind'] or 'cuda'}", *card]


def _as_choice(command: str, override: str) -> str:
    """Rewrite shorthand for Hydra. A group's + is dropped, as in +experiment=NAME, since each group has a default."""
    if encoder := ENCODER.fullmatch(override):  # Setting only the name keeps the encoder's other settings.
        return f"{encoder['key']}.name={encoder['name']}"
    if not (choice := CHOICE.fullmatch(override)):
        return override
    if (command, choice["group"]) == ("evaluate", "dataset"):
        return f"dataset.name={choice['option']}"
    return override.lstrip("+") if Path(CONFIG_DIR, choice["group"]).is_dir() else override


def _with_paths_quoted(override: str, is_sweep: bool) -> str:
    """Quote a path with accents, brackets, a tilde and the like, which Hydra's grammar otherwise refuses."""
    key, _, value = override.partition("=")
    if PATH_KEY.fullmatch(key) and re.search(r"[^ -~]|[()\[\]=&#~'!;]", value) and value[0] not in "'\"":
        paths = value.split(",") if is_sweep and key != "sweep_dir" else [value]
        return f"{key}={','.join(map(quoted, paths))}"
    return override
