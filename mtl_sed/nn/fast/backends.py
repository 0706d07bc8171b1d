"""Choosing the kernels for a tensor: the CPU's, a GPU's, or None for PyTorch's own layers."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from types import ModuleType

import torch
from torch import Tensor

from mtl_sed.nn.fast.kernels import gate, recurrence
from mtl_sed.nn.fast.kernels.compiling import suits_kernels
from mtl_sed.nn.precision import has_bfloat16

log = logging.getLogger(__name__)

_wants_triton = ContextVar("wants_triton", default=False)


@contextmanager
def using_triton() -> Iterator[None]:
    """Let a GPU use the Triton kernels in this block. A backward pass uses the kernels that its forward pass used."""
    before = _wants_triton.set(True)
    try:
        yield
    finally:
        _wants_triton.reset(before)


def gate_kernels(maps: Tensor) -> ModuleType | None:
    """Return the module of gate kernels for maps of (clips, channels, bands, frames), or None if none suits them."""
    if suits_tensor_cores(maps, maps.dtype):
        from mtl_sed.nn.fast.gpu import gate as on_gpu

        return on_gpu if maps.shape[1] <= on_gpu.WIDEST else None
    return gate if suits_kernels(maps) else None


def recurrence_kernels(sequence: Tensor, units: int) -> ModuleType | None:
    if suits_triton(sequence) and sequence.dtype == torch.float32:
        from mtl_sed.nn.fast.gpu import recurrence as on_gpu

        return on_gpu if units <= on_gpu.WIDEST else None
    return recurrence if suits_kernels(sequence) else None


def suits_tensor_cores(tensor: Tensor, dtype: torch.dtype) -> bool:
    """Return whether Triton should multiply the tensor in this type. In float32, cuBLAS is faster."""
    return dtype.itemsize == 2 and suits_triton(tensor)


def suits_triton(tensor: Tensor) -> bool:
    return tensor.is_cuda and not torch.compiler.is_compiling() and _wants_triton.get() and _triton_works(tensor.device)


@cache
def _triton_works(device: torch.device) -> bool:
    """Return whether a test kernel runs on this GPU. Triton supports the same cards that have bfloat16."""
    if not has_bfloat16(device):
        return False
    try:
        from mtl_sed.nn.fast.gpu.launching import try_a_kernel

        try_a_kernel(device)
    except Exception as error:  # It may lack a compiler, a header or a library, and each fails in its own way.
        log.warning("Using PyTorch's slower layers, since Triton does not work here: %s", error)
        return False
    return True
