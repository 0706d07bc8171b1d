"""Showing the package's log messages to the user."""

import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from unittest.mock import patch

from tqdm import tqdm


class _AboveProgressBars(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        tqdm.write(self.format(record), file=sys.stderr)


@contextmanager
def showing_messages(level: int = logging.INFO) -> Iterator[None]:
    logger = logging.getLogger("mtl_sed")
    before = logger.level
    logger.setLevel(level)
    try:
        with patch.multiple(logger, handlers=[_AboveProgressBars()], propagate=False):
            yield
    finally:
        logger.setLevel(before)
