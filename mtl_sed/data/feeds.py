"""How batches reach a device. A feed turns lists of indices into batches."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only

from mtl_sed.core.batch import Batch
from mtl_sed.core.threads import ahead
from mtl_sed.data.clip_set import ClipSet

Feed = Callable[[Iterable[Sequence[int]]], Iterator[Batch]]
RESIDENT_SHARE = 0.25  # of a GPU's free memory, at most; the rest is for the network
READERS = 4


def feed_for(clips: ClipSet, device: torch.device) -> Feed:
    """Choose how batches reach the device. On a CPU they are read on demand, as no core is free to read ahead."""
    if device.type != "cuda":
        return partial(map, clips.__getitem__)
    size = len(clips) * sum(tensor.nbytes for tensor in clips[[0]].tensors())
    return (Resident if size <= RESIDENT_SHARE * torch.cuda.mem_get_info(device)[0] else Streamed)(clips, device)


class Streamed:
    """Threads read the next batches from the cache, so memory does not grow with the set."""

    def __init__(self, clips: ClipSet, device: torch.device) -> None:
        self.clips, self.device = clips, device

    def __call__(self, batches: Iterable[Sequence[int]]) -> Iterator[Batch]:
        with ThreadPoolExecutor(READERS) as pool:
            for batch in ahead(pool, self._read, batches, READERS):
                yield tree_map_only(Tensor, partial(Tensor.to, device=self.device, non_blocking=True), batch)

    def _read(self, indices: Sequence[int]) -> Batch:
        return tree_map_only(Tensor, partial(_pinned, device=self.device), self.clips[indices])


class Resident:
    """All mels and targets stay on the device, and a batch is an index into them."""

    def __init__(self, clips: ClipSet, device: torch.device) -> None:
        self.clips, self.device = clips, device
        self.whole: Batch = tree_map_only(
            Tensor, lambda one: one.new_empty(len(clips), *one.shape[1:], device=device), clips[[0]]
        )
        pieces = clips.in_order()
        for rows, piece in zip(pieces, Streamed(clips, device)(pieces), strict=True):
            torch._foreach_copy_([tensor[rows.start : rows.stop] for tensor in self.whole.tensors()], piece.tensors())

    def __call__(self, batches: Iterable[Sequence[int]]) -> Iterator[Batch]:
        for indices in batches:
            rows = _pinned(torch.tensor(indices), self.device).to(self.device, non_blocking=True)
            batch = tree_map_only(Tensor, partial(torch.index_select, dim=0, index=rows), self.whole)
            yield batch._replace(unlabelled=self.clips.unlabelled_among(indices))


def _pinned(tensor: Tensor, device: torch.device) -> Tensor:
    """Pin the tensor for a GPU, since a copy from unpinned memory would make the host wait."""
    if device.type != "cuda":
        return tensor
    with torch.cuda.device(device):
        return tensor.pin_memory()
