"""Starting a Triton kernel."""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor


def launch(kernel: Any, programs: int, *arguments: Any, **options: Any) -> None:
    """Launch a kernel on its first argument's device. Triton would otherwise take the current device."""
    assert all(each.is_contiguous() for each in arguments if isinstance(each, Tensor))
    with torch.cuda.device_of(arguments[0]):
        kernel[programs,](*arguments, **options)


def side(size: int) -> int:
    """Return the side of a tile that covers this size: a power of two that is large enough for a matrix product."""
    return max(16, triton.next_power_of_2(size))


def try_a_kernel(device: torch.device) -> None:
    """Raise an error if Triton cannot build or start kernels here, as on a machine without a C compiler."""
    launch(_clear, 1, torch.empty(1, device=device))


@triton.jit
def _clear(value: tl.tensor) -> None:
    tl.store(value, 0)
