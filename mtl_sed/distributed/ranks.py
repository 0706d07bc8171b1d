"""The processes that train one network together. In a single process, each function here changes nothing.

Ranks take the rows of a batch in turn, which spreads every label kind over them as evenly as possible.
"""

import re
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import Any
from weakref import WeakKeyDictionary

import torch
import torch.distributed as dist
from torch import Tensor

from mtl_sed.core.errors import UserError
from mtl_sed.distributed.stopping import Stopped

# A rank may wait for the whole of another job's stage 1. A rank that dies closes its sockets, which ends the wait.
PATIENCE = timedelta(days=30)
SETTLING_SECONDS = 0.2
LOST_RANK = re.compile("Connection (reset|closed) by peer|Broken pipe")  # Gloo's errors have no class of their own.
_host_groups: WeakKeyDictionary[Any, Any] = WeakKeyDictionary()


@contextmanager
def joined(store: dist.Store, rank: int, size: int, device: torch.device) -> Iterator[None]:
    if device.type == "cuda":
        torch.cuda.set_device(device)
    dist.init_process_group(dist.get_default_backend_for_device(device), store=store, rank=rank, world_size=size)
    _host_group()
    try:
        yield
        dist.barrier(_host_group())
    # Only these errors leave the group. After others, another rank may be in a collective that this one never enters.
    except (UserError, OSError, Stopped):
        _leave()
        raise
    except RuntimeError as error:
        if not (loss := LOST_RANK.search(str(error))):
            raise
        _leave()
        remedy = "Its own output may say why. The same command goes on from the last checkpoint"
        raise UserError(f"another rank has ended or cannot be reached ({loss[0]}). {remedy}") from error
    _leave()


def _leave() -> None:
    """Destroy the process groups, whose threads would otherwise abort the process as it exits."""
    # The threads need the GIL to let go of their last tensors, and torch 2.6 holds it while it waits for them to end.
    time.sleep(SETTLING_SECONDS)
    _host_groups.clear()
    dist.destroy_process_group()


def _host_group() -> Any:
    """Return the Gloo group for exchanging Python values, which need not wait for a GPU.

    It is made on first use, since Lightning may have joined the ranks without calling `joined`.
    """
    if dist.group.WORLD not in _host_groups:
        _host_groups[dist.group.WORLD] = dist.new_group(backend="gloo", timeout=PATIENCE)
    return _host_groups[dist.group.WORLD]


def count() -> int:
    return dist.get_world_size() if dist.is_initialized() else 1


def index() -> int:
    return dist.get_rank() if dist.is_initialized() else 0


def own() -> slice:
    """Return the slice that picks this rank's share of a batch or a list."""
    return slice(index(), None, count())


def from_each[Value](value: Value) -> list[Value]:
    """Return every rank's value, in the order of the ranks."""
    if count() == 1:
        return [value]
    values: list[Any] = [None] * count()
    dist.all_gather_object(values, value, _host_group())
    return values


def highest(*values: int) -> list[int]:
    """Return each value's maximum over the ranks, so that all ranks take the same decision."""
    if count() == 1:
        return list(values)
    maxima = torch.tensor(values)
    dist.all_reduce(maxima, dist.ReduceOp.MAX, _host_group())
    return maxima.tolist()


def on_first[Value](action: Callable[[], Value]) -> Value:
    """Run `action` on the first rank while the others wait. Every rank gets its result, UserError or OSError."""
    if count() == 1:
        return action()
    message: list[Any] = [None, None]
    if index() == 0:
        try:
            message[0] = action()
        except (UserError, OSError) as error:
            message[1] = error
    dist.broadcast_object_list(message, 0, _host_group())
    if message[1]:
        raise message[1]
    return message[0]


def summed(values: Tensor) -> Tensor:
    """Sum a tensor over the ranks, with gradients."""
    return values if count() == 1 else _Sum.apply(values)


def gathered(share: Tensor, rows: int) -> Tensor:
    """Put the whole batch together from each rank's share, so that every rank computes the same loss."""
    return share if count() == 1 else _Gather.apply(share, rows)


class _Sum(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, values: Tensor) -> Tensor:
        total = values.clone(memory_format=torch.contiguous_format)
        dist.all_reduce(total)
        return total

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> Tensor:
        return _Sum.apply(grads[0])


class _Gather(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, share: Tensor, rows: int) -> Tensor:
        whole = share.new_zeros(rows, *share.shape[1:])
        whole[own()] = share
        dist.all_reduce(whole)
        return whole

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor, None]:
        # The ranks' gradients add up to the loss's, and DDP takes their mean.
        return grads[0][own()] * count(), None
