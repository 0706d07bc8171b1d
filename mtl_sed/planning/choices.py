"""Settings with their reasons."""

import json
from collections.abc import Mapping
from typing import Any, NamedTuple


class Choice(NamedTuple):
    value: Any
    reason: str


class Choices:
    """Collects the planned settings. A value that the user gave wins, and later rules build on either kind."""

    def __init__(self, given: Mapping[str, Any]) -> None:
        self.values = dict(given)
        self.made: dict[str, Choice] = {}

    def choose(self, key: str, value: Any, reason: str) -> Any:
        """Set the key unless it already has a value, and return the value that it now has."""
        if key not in self.values:
            self.values[key], self.made[key] = value, Choice(value, reason)
        return self.values[key]


def values_of(plan: Mapping[str, Choice]) -> dict[str, Any]:
    return {key: choice.value for key, choice in plan.items()}


def as_yaml(plan: Mapping[str, Choice], indent: str = "") -> str:
    """Write the plan's dotted keys as nested YAML, with each reason as a comment."""
    text = ""
    for name in dict.fromkeys(key.split(".")[0] for key in plan):
        if choice := plan.get(name):
            text += f"{indent}{name}: {json.dumps(choice.value)} # {choice.reason}.\n"
        else:
            inner = {key.partition(".")[2]: choice for key, choice in plan.items() if key.startswith(f"{name}.")}
            text += f"{indent}{name}:\n{as_yaml(inner, indent + '  ')}"
    return text


def rounded(value: float, digits: int = 2) -> float:
    return float(f"{value:.{digits}g}")


def in_words(seconds: float) -> str:
    return f"{rounded(seconds, 3):g} s" if seconds >= 1 else f"{rounded(1000 * seconds, 3):g} ms"
