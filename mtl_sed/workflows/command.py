"""What every command does around its work."""

import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from tqdm import tqdm

from mtl_sed.errors import UserError


class _AboveProgressBars(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        tqdm.write(self.format(record), file=sys.stderr)


@contextmanager
def as_command() -> Iterator[None]:
    """Show the package's messages, and end with a message in place of a traceback."""
    logger = logging.getLogger("mtl_sed")
    logger.handlers = [_AboveProgressBars()]
    logger.setLevel(logging.INFO)
    logger.propagate = False
    try:
        yield
    except (UserError, OSError) as error:
        sys.exit(f"error: {error}")
    except KeyboardInterrupt:
        sys.exit(130)
