"""How kernels are compiled, and how tensors reach them."""

import zlib
from collections.abc import Callable
from functools import partial, wraps
from pathlib import Path
from typing import Any

import numba
import numba.extending
import numpy as np
import torch
from numba.core.cpu_options import ParallelOptions
from torch import Tensor

# The rows that a matrix product sums at once. Their sums fill eight x86 registers.
HEIGHT = 8 if torch.backends.cpu.get_cpu_capability() == "AVX512" else 4
FUSABLE = ("contract",)  # the one liberty taken with floats: a product and a sum may round once
_compile: Callable[..., Any] = partial(numba.njit, error_model="numpy", fastmath=set(FUSABLE), no_cfunc_wrapper=True)
inlined: Callable[[Callable], Callable[..., Any]] = _compile(forceinline=True, no_cpython_wrapper=True)
intrinsic: Callable[[Callable], Callable[..., Any]] = numba.extending.intrinsic
# Numba's other parallel passes only slow compiling.
PRANGE_ALONE = ParallelOptions({"numpy": False, "setitem": False, "fusion": False})
# Numba's cache notices changes only to a kernel's own file, so each kernel's name gets a hash of all these files.
EDITION = zlib.crc32(b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py"))), HEIGHT)


def suits_kernels(tensor: Tensor) -> bool:
    """Return whether the CPU kernels suit the tensor. They have no float16, and `torch.compile` cannot trace them."""
    return tensor.is_cpu and tensor.dtype != torch.float16 and not torch.compiler.is_compiling()


def kernel(function: Callable[..., None]) -> Callable[..., None]:
    """Compile a kernel whose `prange` loop runs on PyTorch's number of threads.

    Tensors reach it as arrays, and bfloat16 as uint16.
    """
    return _on_tensors(function, PRANGE_ALONE)


def serial_kernel(function: Callable[..., None]) -> Callable[..., None]:
    """Compile a kernel that runs in its caller's thread, so that any number of threads may call it at once."""
    return _on_tensors(function, None)


def _on_tensors(function: Callable[..., None], parallel: ParallelOptions | None) -> Callable[..., None]:
    function.__qualname__ += f"_{EDITION:x}"
    compiled = _compile(function, parallel=parallel or False, nogil=True, cache=True)

    @wraps(function)
    def run(*arguments: Any) -> None:
        if parallel:
            _use_pytorchs_threads()
        compiled(*(_array(each) if isinstance(each, Tensor) else each for each in arguments))

    return run


def are_thread_safe() -> bool:
    """Return whether two threads may run kernels at once. Without OpenMP or TBB, Numba would end the process."""
    _use_pytorchs_threads()  # This makes Numba choose its threading layer.
    return numba.threading_layer() != "workqueue"


def _use_pytorchs_threads() -> None:
    threads = torch.get_num_threads()
    numba.set_num_threads(min(threads, numba.config.NUMBA_NUM_THREADS))  # type: ignore[attr-defined]
    if torch.get_num_threads() != threads:  # the two share OpenMP, whose setting Numba changes when it starts
        torch.set_num_threads(threads)


@inlined
def unravelled(task: int, middle: int, inner: int) -> tuple[Any, Any, Any]:
    """Split a task's number into the indices of three nested loops.

    `prange` counts in unsigned integers, which would become floats when added to signed ones.
    """
    number = np.int64(task)
    return number // (middle * inner), number // inner % middle, number % inner


def _array(tensor: Tensor) -> Any:
    assert tensor.is_contiguous()
    return (tensor.view(torch.uint16) if tensor.dtype == torch.bfloat16 else tensor.detach()).numpy()
