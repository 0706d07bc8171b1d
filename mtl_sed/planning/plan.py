"""The whole plan, by dotted keys such as `model.features.hop`."""

from collections.abc import Mapping
from typing import Any

from mtl_sed.planning import front_end, learning
from mtl_sed.planning.choices import Choice, values_of
from mtl_sed.planning.measures import Measures

AUTO = "auto"
FEATURES = "model.features."
KEYS = (*(FEATURES + key for key in front_end.KEYS), *learning.PLACEHOLDERS)


def planned(data: Measures, given: Mapping[str, Any], run: learning.Run) -> dict[str, Choice]:
    """Choose the KEYS that are not `given`. `given` must have `model.features.bands`."""
    features = _features(given)
    plan = front_end.for_features(data, features, run.stride)
    features |= values_of(plan)
    return {FEATURES + key: choice for key, choice in plan.items()} | learning.for_learning(data, features, given, run)


def placeholders(given: Mapping[str, Any]) -> dict[str, Any]:
    """Return values to use for the planned KEYS until the data have been read. They suit everyday sounds."""
    features = _features(given)
    for key in (*front_end.KEYS, "bands"):
        value = features.get(key, 1)
        if not isinstance(value, int | float) or value < 0 or (value == 0 and key != "lowest_hz"):
            raise ValueError(f"{FEATURES}{key}={value} must be a positive number, or auto")
    plan = front_end.for_features(Measures(), features, stride=1)
    return {FEATURES + key: choice.value for key, choice in plan.items()} | learning.PLACEHOLDERS


def with_values(settings: Mapping[str, Any], values: Mapping[str, Any]) -> dict[str, Any]:
    """Return a copy of a run's nested settings, with these `values` set by their dotted keys.

    If the dataset has a `clip_seconds` of its own, it follows that of the features.
    """
    if f"{FEATURES}clip_seconds" in values and "clip_seconds" in settings["dataset"]:
        values = {**values, "dataset.clip_seconds": values[f"{FEATURES}clip_seconds"]}
    changed = dict(settings)
    for key, value in values.items():
        *parents, name = key.split(".")
        section = changed
        for parent in parents:
            section[parent] = dict(section.get(parent) or {})
            section = section[parent]
        section[name] = value
    return changed


def _features(given: Mapping[str, Any]) -> dict[str, Any]:
    return {key.removeprefix(FEATURES): value for key, value in given.items() if key.startswith(FEATURES)}
