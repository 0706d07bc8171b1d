"""Sharing a machine's GPUs between jobs that run side by side."""

import os
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from urllib.parse import quote

from filelock import FileLock, Timeout

from mtl_sed.core.errors import UserError

RETRY_SECONDS = 0.5


def visible_gpus() -> list[str]:
    """As CUDA_VISIBLE_DEVICES names them."""
    if (listed := os.environ.get("CUDA_VISIBLE_DEVICES")) is not None:
        return [name for part in listed.split(",") if (name := part.strip()) not in ("", "-1")]
    import torch

    return [str(index) for index in range(torch.cuda.device_count())]


def jobs_that_fit(devices: object) -> int:
    """Side by side. Any `trainer.devices` but a positive number takes the machine, or is refused by its job."""
    return max(1, len(visible_gpus()) // devices) if isinstance(devices, int) and devices > 0 else 1


@contextmanager
def claimed_gpus(count: int) -> Iterator[list[str]]:
    """Wait until this many are free of the user's other jobs, and hold them. A killed job's locks go with it."""
    gpus = visible_gpus()
    if count > len(gpus):
        raise UserError(f"trainer.devices asks for {count} GPUs, and {len(gpus)} are visible")
    folder = Path(tempfile.gettempdir(), f"mtl-sed-gpus-{os.getuid()}")
    folder.mkdir(mode=0o700, exist_ok=True)
    while True:
        with ExitStack() as locks:  # all or none, so that two jobs never wait with half each
            held: list[str] = []
            for gpu in gpus:
                with suppress(Timeout):
                    locks.enter_context(FileLock(folder / f"{quote(gpu, safe='')}.lock").acquire(blocking=False))
                    held.append(gpu)
                if len(held) == count:
                    yield held
                    return
        time.sleep(RETRY_SECONDS)
