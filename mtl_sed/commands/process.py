"""The process settings and error handling that all commands share."""

import atexit
import ctypes
import gc
import os
import platform
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

from tqdm import tqdm

from mtl_sed.core.errors import UserError
from mtl_sed.io.pipes import outlast_readers
from mtl_sed.reporting.messages import showing_messages

# Each variable's number in mallopt, and its value in bytes.
MALLOC_SETTINGS = {"MALLOC_TRIM_THRESHOLD_": (-1, 256 * 2**20), "MALLOC_MMAP_THRESHOLD_": (-3, 32 * 2**20)}


@cache
def tune_process() -> None:
    """Tune the process for speed. Call this before importing PyTorch, which reads the two variables set here."""
    # Huge pages spare a CPU step most of its page faults. Idle threads that spin for long make it several times as slow
    # beside any other busy process.
    os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")
    os.environ.setdefault("GOMP_SPINCOUNT", "1000")
    _keep_freed_memory()
    # Imports and a corpus make a million lasting objects, and full collections would go through them again and again.
    gc.set_threshold(*gc.get_threshold()[:2], 1000)
    atexit.register(_skip_the_last_collection)
    tqdm.set_lock(threading.RLock())  # Its default is a semaphore, which a killed process leaks.


def _keep_freed_memory() -> None:
    """Stop glibc from returning a step's memory to the system, which makes the next step wait for fresh pages."""
    if platform.libc_ver()[0] == "glibc":
        for variable, (option, size) in MALLOC_SETTINGS.items():
            if variable not in os.environ:
                os.environ[variable] = str(size)  # for the processes that this one starts
                ctypes.CDLL(None).mallopt(option, size)


def _skip_the_last_collection() -> None:
    """Skip garbage collection at exit, unless Triton is loaded, which would report the remaining objects as leaks."""
    if "triton" not in sys.modules:
        gc.freeze()


@contextmanager
def as_command() -> Iterator[None]:
    """Show the package's messages, and end with a message in place of a traceback."""
    tune_process()
    outlast_readers()
    try:
        with showing_messages():
            yield
    except (UserError, OSError) as error:
        sys.exit(f"error: {error}")
    except KeyboardInterrupt:
        sys.exit(130)
