"""Ending a command that a signal has stopped."""

import logging
import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from mtl_sed.distributed import stopping
from mtl_sed.distributed.places import leads

log = logging.getLogger(__name__)

MOST_REQUEUES = 100  # ends a job whose time limit is too short for it to get anywhere


@contextmanager
def exiting_when_stopped() -> Iterator[None]:
    """Exit with 128 + the signal. A SLURM job that was warned of its end first puts itself back in the queue."""
    with stopping.at_once():
        try:
            stopping.raise_if_received()
            yield
        except stopping.Stopped as stop:
            if leads() and not stopping.is_worker():  # A sweep's main process reports for its workers.
                log.warning("Stopped by %s. The same command goes on from the last checkpoint.", stop.signal.name)
                if stop.signal in stopping.SCHEDULER_WARNINGS and (job := os.environ.get("SLURM_JOB_ID")):
                    _requeue(job)
            sys.exit(128 + stop.signal)


def _requeue(job: str) -> None:
    if int(os.environ.get("SLURM_RESTART_COUNT", 0)) >= MOST_REQUEUES:
        log.warning("Job %s has been requeued %d times, and is left stopped.", job, MOST_REQUEUES)
        return
    # In an array, the last task's SLURM_JOB_ID also names the whole array.
    if array := os.environ.get("SLURM_ARRAY_JOB_ID"):
        job = f"{array}_{os.environ['SLURM_ARRAY_TASK_ID']}"
    log.warning("Requeueing job %s.", job)
    subprocess.run(["scontrol", "requeue", job], check=False)
