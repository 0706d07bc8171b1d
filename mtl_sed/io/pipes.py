"""Standard output and error that outlast their reader, as when a command is piped into `head`."""

import errno
import os
import sys
from typing import Any

_unread: set[int] = set()  # the descriptors whose reader has gone


def outlast_readers() -> None:
    """From now on, what this process prints with nobody to read it is dropped, and the work goes on."""
    for name in ("stdout", "stderr"):
        if stream := getattr(sys, f"__{name}__"):
            _guard(stream)
        elif getattr(sys, name) is None:  # the process was started with it closed
            setattr(sys, name, nowhere := open(os.devnull, "w"))  # noqa: PTH123, SIM115
            os.set_inheritable(nowhere.fileno(), True)


def output_is_unread() -> bool:
    return sys.__stdout__ is None or sys.__stdout__.fileno() in _unread


def _guard(stream: Any) -> None:
    """Make a stream drop its output once its reader has gone. It is patched in place, since libraries hold on to it."""
    raw = getattr(stream.buffer, "raw", stream.buffer)
    if "write" in vars(raw):
        return
    write, is_terminal = raw.write, raw.isatty()

    def write_or_drop(data: bytes) -> int:
        try:
            return write(data)
        except OSError as error:
            if not (isinstance(error, ConnectionError) or (is_terminal and error.errno == errno.EIO)):
                raise
        with open(os.devnull, "wb") as nowhere:  # noqa: PTH123
            os.dup2(nowhere.fileno(), raw.fileno())
        _unread.add(raw.fileno())
        return len(data)

    raw.write = write_or_drop
    if stream.errors == "strict":  # otherwise a name that the terminal's encoding lacks would end the command
        stream.reconfigure(errors="backslashreplace")
