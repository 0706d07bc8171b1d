"""Sharing a machine's GPUs between jobs that run side by side."""

import os
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from itertools import product
from pathlib import Path
from urllib.parse import quote

from filelock import FileLock, Timeout

from mtl_sed.core.errors import UserError

RETRY_SECONDS = 0.5


def visible_gpus() -> list[str]:
    """Return the visible GPUs, named as in CUDA_VISIBLE_DEVICES."""
    if (listed := os.environ.get("CUDA_VISIBLE_DEVICES")) is not None:
        return [name for part in listed.split(",") if (name := part.strip()) not in ("", "-1")]
    import torch

    return [str(index) for index in range(torch.cuda.device_count())]


def jobs_that_fit(devices: object, jobs_per_gpu: object) -> int:
    """Return how many jobs can run at once.

    That is 1 unless `trainer.devices` is a positive number: any other value takes the whole machine, or is invalid.
    """
    turns = jobs_per_gpu if isinstance(jobs_per_gpu, int) else 1
    return max(1, len(visible_gpus()) // devices * turns) if isinstance(devices, int) and devices > 0 else 1


@contextmanager
def claimed_gpus(count: int, jobs_per_gpu: int = 1) -> Iterator[list[str]]:
    """Wait until `count` GPUs have a free slot, and lock the least used ones. Killing a job releases its locks."""
    gpus = visible_gpus()
    if count > len(gpus):
        raise UserError(f"trainer.devices asks for {count} GPUs, and {len(gpus)} are visible")
    folder = Path(tempfile.gettempdir(), f"mtl-sed-gpus-{os.getuid()}")
    folder.mkdir(mode=0o700, exist_ok=True)
    while True:
        with ExitStack() as locks:  # all or none, so that two jobs never wait with half each
            held: list[str] = []
            for place, gpu in product(range(jobs_per_gpu), gpus):
                if gpu not in held:
                    with suppress(Timeout):
                        lock = FileLock(folder / f"{quote(gpu, safe='')}.{place}.lock")
                        locks.enter_context(lock.acquire(blocking=False))
                        held.append(gpu)
                if len(held) == count:
                    yield held
                    return
        time.sleep(RETRY_SECONDS)
