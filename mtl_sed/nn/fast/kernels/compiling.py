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

HEIGHT = 8 if torch.backends.cpu.get_cpu_capability() == "AVX512" else 4  # rows of sums in eight x86 registers
FUSABLE = ("contract",)  # the one liberty taken with floats: a product and a sum may round once
_compile: Callable[..., Any] = partial(numba.njit, error_model="numpy", fastmath=set(FUSABLE), no_cfunc_wrapper=True)
inlined: Callable[[Callable], Callable[..., Any]] = _compile(forceinline=True, no_cpython_wrapper=True)
intrinsic: Callable[[Callable], Callable[..., Any]] = numba.extending.intrinsic
PRANGE_ALONE = ParallelOptions({"numpy": False, "setitem": False, "fusion": False})  # the rest only slows compiling
# Numba's cache notices a change to a kernel's own file alone, and not to those that it calls.
EDITION = zlib.crc32(b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py"))), HEIGHT)


def suits_kernels(tensor: Tensor) -> bool:
    """They run on the CPU and have no float16, and `torch.compile` cannot see into them."""
    return tensor.is_cpu and tensor.dtype != torch.float16 and not torch.compiler.is_compiling()


def kernel(function: Callable[..., None]) -> Callable[..., None]:
    """Its `prange` loop runs on PyTorch's number of threads. Tensors arrive as arrays, and bfloat16 as uint16."""
    return _on_tensors(function, PRANGE_ALONE)


def serial_kernel(function: Callable[..., None]) -> Callable[..., None]:
    """One that runs in its caller's thread, so that any number of threads may call it at once."""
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
    """Without OpenMP or TBB, Numba ends a process in which two threads run kernels at once."""
    _use_pytorchs_threads()  # which makes Numba choose among them
    return numba.threading_layer() != "workqueue"


def _use_pytorchs_threads() -> None:
    threads = torch.get_num_threads()
    numba.set_num_threads(min(threads, numba.config.NUMBA_NUM_THREADS))  # type: ignore[attr-defined]
    if torch.get_num_threads() != threads:  # the two share OpenMP, whose setting Numba changes when it starts
        torch.set_num_threads(threads)


@inlined
def unravelled(task: int, middle: int, inner: int) -> tuple[Any, Any, Any]:
    """A task's place in three nested loops. `prange` counts without a sign, which would turn its sums into floats."""
    number = np.int64(task)
    return number // (middle * inner), number // inner % middle, number % inner


def _array(tensor: Tensor) -> Any:
    assert tensor.is_contiguous()
    return (tensor.view(torch.uint16) if tensor.dtype == torch.bfloat16 else tensor.detach()).numpy()
