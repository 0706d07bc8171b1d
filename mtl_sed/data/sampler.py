"""Batches with a fixed quota of each label kind."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from typing import Annotated

import numpy as np
from pydantic import Field, NonNegativeInt

from mtl_sed.core.labels import LABEL_KINDS, Clip, LabelKind
from mtl_sed.core.parts import unless_empty
from mtl_sed.core.settings import Settings

USUAL_REPEATS, MOST_REPEATS = 4, 20


class Sampling(Settings):
    """How training clips are drawn."""

    seed: NonNegativeInt
    quotas: dict[LabelKind, NonNegativeInt]
    balance_classes: bool = False
    # The smallest share of the sampled strong clips that contain events.
    event_share: Annotated[float, Field(ge=0, lt=1)] = unless_empty(float)
    random_crops: bool = unless_empty(bool)

    def pools(self, clips: Sequence[Clip], kinds: np.ndarray) -> dict[LabelKind, np.ndarray]:
        """Return the clip indices of each label kind, each repeated as often as it is sampled in one pass."""
        pools = {}
        for index, kind in enumerate(LABEL_KINDS):
            pool = np.flatnonzero(kinds == index)
            members = [clips[member] for member in pool.tolist()]
            repeats = balancing_repeats(members) if self.balance_classes else np.ones(len(pool), int)
            if (has_events := np.array([bool(clip.events) for clip in members], bool)).any():
                wanted = repeats[~has_events].sum() * self.event_share / (1 - self.event_share)
                repeats[has_events] *= max(1, math.ceil(wanted / repeats[has_events].sum()))
            pools[kind] = pool.repeat(repeats)
        return pools


class QuotaSampler:
    """Each kind's clips are sampled in one shuffled pass after another, across epochs.

    A batch depends only on the seed, the epoch and its place in it. An epoch is one pass over the kind that runs out
    first. A pool may hold a clip several times, which lengthens its passes but not the epoch.
    """

    def __init__(
        self, pools: Mapping[LabelKind, np.ndarray], quotas: Mapping[LabelKind, int], seed: int, repeats: bool = False
    ) -> None:
        """With `repeats`, every epoch is the first."""
        self.pools = pools
        self.quotas = {kind: quotas[kind] for kind in LABEL_KINDS if quotas.get(kind) and len(pools.get(kind, ()))}
        self.seed = seed
        self.repeats = repeats
        self.epoch = 0
        self._length = max(1, min(len(set(pools[kind])) // quota for kind, quota in self.quotas.items()))

    def __len__(self) -> int:
        return self._length

    def set_epoch(self, epoch: int) -> None:
        self.epoch = 0 if self.repeats else epoch

    def batches(self, first: int = 0) -> Iterator[list[int]]:
        """Yield the epoch's batches from number `first` on, as lists of clip indices."""
        for number in range(self.epoch * len(self) + first, (self.epoch + 1) * len(self)):
            yield [
                self._clip(kind, position)
                for kind, quota in self.quotas.items()
                for position in range(number * quota, (number + 1) * quota)
            ]

    def _clip(self, kind: LabelKind, position: int) -> int:
        pool = self.pools[kind]
        lap, offset = divmod(position, len(pool))
        return int(pool[_order(len(pool), (self.seed, LABEL_KINDS.index(kind), lap))[offset]])


def balancing_repeats(clips: Sequence[Clip]) -> np.ndarray:
    """Return how often each clip is sampled in a pass: at least once, and so that classes come up about equally."""
    counts = Counter(label for clip in clips for label in clip.present or ())
    if not counts:
        return np.ones(len(clips), int)
    rarity = np.array([math.fsum(1 / counts[label] for label in clip.present or ()) for clip in clips])
    return (USUAL_REPEATS * rarity / rarity.mean()).round().clip(1, MOST_REPEATS).astype(int)


@lru_cache(maxsize=16)
def _order(size: int, entropy: tuple[int, ...]) -> np.ndarray:
    return np.random.default_rng(entropy).permutation(size)
