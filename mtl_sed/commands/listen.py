"""`mtl-sed detect RUN -`: events from samples as they come."""

import sys
from collections.abc import Iterator, Sequence
from contextlib import nullcontext, suppress
from itertools import chain
from pathlib import Path
from typing import TextIO

import numpy as np

from mtl_sed.commands.destinations import chosen_format, require_writable
from mtl_sed.detection.base import BaseDetector
from mtl_sed.detection.formats import LiveFormat, live_format
from mtl_sed.detection.live import EventStream
from mtl_sed.detection.result import DetectedEvent
from mtl_sed.distributed import stopping
from mtl_sed.io.pipes import output_is_unread


def listen(
    detector: BaseDetector,
    stream: EventStream,
    chunks: Iterator[np.ndarray],
    out: Path | None,
    format_name: str | None,
    overwrite: bool,
) -> None:
    """Write events until the input ends, the output is closed or a signal arrives, and then flush the stream."""
    form = live_format(chosen_format(out, format_name), detector)
    if out:
        require_writable([out], overwrite)
    first = next(chunks)  # An input that is refused leaves an earlier file as it is.
    if out:
        out.parent.mkdir(parents=True, exist_ok=True)
    with (
        suppress(BrokenPipeError),  # --out may name a pipe too
        out.open("w", encoding="utf-8", newline="") if out else nullcontext(sys.stdout) as file,
        stopping.at_once(),
    ):
        with suppress(stopping.Stopped):
            print(form.opening, end="", file=file, flush=True)
            for chunk in chain([first], chunks):
                with stopping.deferred():  # so that a signal never finds the stream half way through a chunk
                    _show(stream.push(chunk), form, file)
                if stopping.received() or (not out and output_is_unread()):
                    break
        with stopping.deferred():
            _show(stream.flush(), form, file)
    if number := stopping.received():
        sys.exit(128 + number)


def _show(events: Sequence[DetectedEvent], form: LiveFormat, file: TextIO) -> None:
    print(form.rows(events), end="", file=file, flush=True)
