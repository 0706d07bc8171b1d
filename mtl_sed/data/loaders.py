"""What the data module hands to a Trainer.

These are not DataLoaders, in which Lightning would put a DistributedSampler: ranks share the work in their own way.
"""

import math
from collections.abc import Iterator
from typing import Any

from mtl_sed.core.batch import Batch
from mtl_sed.data.clip_set import ClipSet
from mtl_sed.data.crops import Crops
from mtl_sed.data.feeds import Feed
from mtl_sed.data.sampler import QuotaSampler
from mtl_sed.distributed import ranks


class TrainingLoader:
    """Yields training batches, whole on every rank.

    Lightning sets the sampler's epoch, and resumes within an epoch through `state_dict`.
    """

    def __init__(self, clips: ClipSet, sampler: QuotaSampler, feed: Feed, crops: Crops | None) -> None:
        self.clips = clips
        self.sampler = sampler
        self.feed = feed
        self.crops = crops
        self._dealt = self._to_skip = 0

    def __len__(self) -> int:
        return len(self.sampler)

    def __iter__(self) -> Iterator[Batch]:
        self._dealt, self._to_skip = self._to_skip, 0
        return self._batches()

    def _batches(self) -> Iterator[Batch]:
        """Yield the epoch's batches. The epoch is read lazily, since Lightning sets it after calling `__iter__`."""
        indices, first = self.sampler.batches(self._dealt), self.sampler.epoch * len(self) + self._dealt
        for batch in self.crops(self.feed, indices, first) if self.crops else self.feed(indices):
            self._dealt += 1
            yield batch
        self.sampler.set_epoch(self.sampler.epoch + 1)  # A user's own loop may never call `set_epoch`.

    def state_dict(self) -> dict[str, Any]:
        return {"dealt": self._dealt}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self._to_skip = state_dict["dealt"]


class ScoringLoader:
    """Gives whole batches to the ranks in turn, so that a batch holds the same clips for any number of ranks.

    Lightning needs the same number of batches on each rank, so a rank that is one short repeats the first batch.
    """

    def __init__(self, clips: ClipSet, batch_size: int, feed: Feed) -> None:
        self.clips = clips
        self.batch_size = batch_size
        self.feed = feed

    def __len__(self) -> int:
        return len(self._share())

    def __iter__(self) -> Iterator[Batch]:
        return self.feed(self._share())

    def _share(self) -> list[range]:
        batches = self.clips.in_order(self.batch_size)
        return (batches[ranks.own()] + batches[:1])[: math.ceil(len(batches) / ranks.count())]
