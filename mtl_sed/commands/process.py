"""What every command does around its work."""

import atexit
import gc
import os
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

from tqdm import tqdm

from mtl_sed.core.errors import UserError
from mtl_sed.io.pipes import outlast_readers
from mtl_sed.reporting.messages import showing_messages


@cache
def tune_process() -> None:
    """For speed. It has to come before PyTorch is imported, which reads both variables."""
    # Huge pages spare a CPU step most of its page faults. Idle threads that spin for long make it several times as slow
    # beside any other busy process.
    os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")
    os.environ.setdefault("GOMP_SPINCOUNT", "1000")
    # Imports and a corpus make a million lasting objects, and full collections would go through them again and again.
    gc.set_threshold(*gc.get_threshold()[:2], 1000)
    atexit.register(_skip_the_last_collection)
    tqdm.set_lock(threading.RLock())  # Its default is a semaphore, which a killed process leaks.


def _skip_the_last_collection() -> None:
    """Triton, which Lightning may import, would report the objects that it then keeps as leaks."""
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
