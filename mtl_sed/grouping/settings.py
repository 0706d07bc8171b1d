"""The values of `grouping=`: groups that are written out, or a way to make them."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import Discriminator, PositiveInt, Tag, field_validator

from mtl_sed.core.errors import UserError
from mtl_sed.core.settings import WRITTEN, Settings

Groups = dict[str, tuple[str, ...]]
Measure = Literal["duration", "stationarity", "pitch_variation", "spectral_position"]
USUAL_COUNT = 4  # as in Khandelwal and Das
UNMEASURED = "unmeasured"  # the group of the classes that have no timed events in training


class MadeGroups(Settings):
    count: PositiveInt | None

    def count_for(self, classes: int) -> int:
        if self.count and self.count > classes:
            raise UserError(f"grouping.count={self.count} is more than the {classes} classes that can be grouped")
        return self.count or min(USUAL_COUNT, (classes + 1) // 2)


class RandomGroups(MadeGroups):
    method: Literal["random"]

    def deal(self, classes: Sequence[str], seed: int) -> Groups:
        """Split the classes at random into groups that are as equal in size as possible."""
        hands = np.array_split(np.random.default_rng(seed).permutation(len(classes)), self.count_for(len(classes)))
        return _named([[classes[index] for index in hand] for hand in hands])


class AutoGroups(MadeGroups):
    method: Literal["auto"]
    measures: tuple[Measure, ...]

    @field_validator("measures")
    @classmethod
    def _check(cls, measures: tuple[Measure, ...]) -> tuple[Measure, ...]:
        if not measures:
            raise ValueError("name at least one")
        return measures

    def cluster(self, profiles: Mapping[str, Mapping[Measure, float]], classes: Sequence[str]) -> Groups:
        """Cluster the classes by Ward's method on standardised measures. The group with the longest sounds is first."""
        from scipy.cluster.hierarchy import cut_tree, ward

        labels = sorted(profiles, key=lambda label: -profiles[label]["duration"])
        points = np.array([[profiles[label][measure] for measure in self.measures] for label in labels])
        points = (points - points.mean(0)) / points.std(0).clip(1e-9)
        count = self.count_for(len(labels))
        numbers = cut_tree(ward(points), count)[:, 0] if count > 1 else np.zeros(len(labels))
        members = [[labels[index] for index in np.flatnonzero(numbers == number)] for number in dict.fromkeys(numbers)]
        rest = tuple(label for label in classes if label not in profiles)
        return _named(members) | ({UNMEASURED: rest} if rest else {})


def _named(members: Sequence[Sequence[str]]) -> Groups:
    return {f"group{number}": tuple(sorted(labels)) for number, labels in enumerate(members, 1)}


def _kind(value: Any) -> str:
    """Tell which kind of grouping this is. A written group may be named `method`, but then holds a list, not text."""
    method = value.get("method") if isinstance(value, dict) else getattr(value, "method", None)
    return method if isinstance(method, str) else WRITTEN


Grouping = Annotated[
    Annotated[Groups, Tag(WRITTEN)] | Annotated[AutoGroups, Tag("auto")] | Annotated[RandomGroups, Tag("random")],
    Discriminator(_kind),
]
