"""Batches with a fixed quota of each label kind."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache

import numpy as np
from torch.utils.data import Sampler

from mtl_sed.labels import LABEL_KINDS, Clip, LabelKind

USUAL_REPEATS, MOST_REPEATS = 4, 20


class QuotaSampler(Sampler[list[int]]):
    """Each kind's clips are dealt in one shuffled pass after another, across epochs.

    A batch depends only on the seed and its step, so there is no state to save. An epoch is one pass over the
    kind that runs out first. A pool may hold a clip several times, which lengthens its passes but not the epoch.
    """

    def __init__(self, pools: Mapping[LabelKind, np.ndarray], quotas: Mapping[LabelKind, int], seed: int) -> None:
        self.pools = pools
        self.quotas = {kind: quotas[kind] for kind in LABEL_KINDS if quotas.get(kind) and len(pools.get(kind, ()))}
        self.seed = seed
        self.steps_per_epoch = max(1, min(len(set(pools[kind])) // quota for kind, quota in self.quotas.items()))
        self.steps = range(self.steps_per_epoch)  # those to be dealt

    def __len__(self) -> int:
        return len(self.steps)

    def __iter__(self) -> Iterator[list[int]]:
        for step in self.steps:
            yield [
                self._clip(kind, position)
                for kind, quota in self.quotas.items()
                for position in range(step * quota, (step + 1) * quota)
            ]

    def _clip(self, kind: LabelKind, position: int) -> int:
        pool = self.pools[kind]
        lap, offset = divmod(position, len(pool))
        return int(pool[_order(len(pool), (self.seed, LABEL_KINDS.index(kind), lap))[offset]])


def balancing_repeats(clips: Sequence[Clip]) -> np.ndarray:
    """How often a pass deals each clip, so that every class gets about as many turns, and every clip at least one."""
    counts = Counter(label for clip in clips for label in clip.present or ())
    if not counts:
        return np.ones(len(clips), int)
    rarity = np.array([math.fsum(1 / counts[label] for label in clip.present or ()) for clip in clips])
    return (USUAL_REPEATS * rarity / rarity.mean()).round().clip(1, MOST_REPEATS).astype(int)


@lru_cache(maxsize=16)
def _order(size: int, entropy: tuple[int, ...]) -> np.ndarray:
    return np.random.default_rng(entropy).permutation(size)
