"""Splitting a batch so that a layer's intermediate results stay in the processor's cache."""

from torch import Tensor

CPU_CHUNK_ELEMENTS = 1_500_000


def clip_chunks(batch: Tensor, elements_per_clip: int) -> list[slice]:
    """Return slices of the batch's first axis. A GPU takes the whole batch, since each kernel launch costs time."""
    size = max(1, CPU_CHUNK_ELEMENTS // elements_per_clip) if batch.device.type == "cpu" else len(batch)
    return [slice(start, start + size) for start in range(0, len(batch), size)]
