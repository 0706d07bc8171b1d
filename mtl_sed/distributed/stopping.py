"""Signals that stop a run: Ctrl-C, `kill`, and a scheduler's warning that time is up."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType

SCHEDULER_WARNINGS = (signal.SIGUSR1, signal.SIGUSR2)  # by the customs of Lightning and of submitit
SIGNALS = (signal.SIGINT, signal.SIGTERM, *SCHEDULER_WARNINGS)
_received: list[int] = []
_is_worker = False


class Stopped(BaseException):
    def __init__(self, number: int) -> None:
        self.signal = signal.Signals(number)
        super().__init__(f"stopped by {self.signal.name}")


def received() -> int:
    """Return the number of the first signal received so far, or 0."""
    return _received[0] if _received else 0


def raise_if_received() -> None:
    if _received:
        raise Stopped(_received[0])


def is_worker() -> bool:
    return _is_worker


def become_worker() -> None:
    """Set up a worker of a sweep's pool. A signal between its jobs is only recorded, and stops all later jobs."""
    global _is_worker
    _is_worker = True
    for number in SIGNALS:
        signal.signal(number, lambda number, frame: _received.append(number))


@contextmanager
def at_once() -> Iterator[None]:
    """Make the first signal in the block raise Stopped. Later ones, except a second Ctrl-C, let the clean-up finish."""
    if not _is_worker:
        _received.clear()
    with _listening(patient=False):
        yield


@contextmanager
def deferred() -> Iterator[None]:
    """Only record signals in the block, for its code to act on. A second Ctrl-C still raises Stopped."""
    with _listening(patient=True):
        yield


@contextmanager
def _listening(patient: bool) -> Iterator[None]:
    def handle(number: int, frame: FrameType | None) -> None:
        is_first, insists = not _received, number == signal.SIGINT and number in _received
        _received.append(number)
        if insists or (is_first and not patient):
            raise Stopped(number)

    # Python lets only the main thread set signal handlers.
    heard = SIGNALS if threading.current_thread() is threading.main_thread() else ()
    before = {number: signal.signal(number, handle) for number in heard}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
