"""What every command does around its work."""

import atexit
import gc
import logging
import os
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from tqdm import tqdm

from mtl_sed.errors import UserError
from mtl_sed.pipes import outlast_readers

# Both are read when PyTorch loads. Huge pages spare a CPU step most of its page faults. Idle threads that spin for
# long make it several times as slow beside any other busy process.
os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")
os.environ.setdefault("GOMP_SPINCOUNT", "1000")
# Imports and a corpus make a million lasting objects, and full collections would go through them again and again.
gc.set_threshold(*gc.get_threshold()[:2], 1000)


@atexit.register
def _skip_the_last_collection() -> None:
    """Triton, which Lightning may import, would report the objects that it then keeps as leaks."""
    if "triton" not in sys.modules:
        gc.freeze()


class _AboveProgressBars(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        tqdm.write(self.format(record), file=sys.stderr)


def show_messages(level: int = logging.INFO) -> None:
    logger = logging.getLogger("mtl_sed")
    logger.handlers = [_AboveProgressBars()]
    logger.setLevel(level)
    logger.propagate = False
    tqdm.set_lock(threading.RLock())  # its default is a semaphore, which a killed process leaks


@contextmanager
def as_command() -> Iterator[None]:
    """Show the package's messages, and end with a message in place of a traceback."""
    outlast_readers()
    show_messages()
    try:
        yield
    except (UserError, OSError) as error:
        sys.exit(f"error: {error}")
    except KeyboardInterrupt:
        sys.exit(130)
