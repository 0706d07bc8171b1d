"""Starting the processes that train a job. Only those processes import PyTorch."""

import logging
import signal
import tempfile
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING

from pydantic import PositiveInt

from mtl_sed.core.errors import UserError
from mtl_sed.core.settings import Settings
from mtl_sed.distributed import stopping
from mtl_sed.distributed.children import Outcome, run_in_children
from mtl_sed.distributed.gpus import claimed_gpus, visible_gpus
from mtl_sed.distributed.places import places_to_fill
from mtl_sed.io.files import read_json
from mtl_sed.runs.job import Job
from mtl_sed.training.trainer_settings import TrainerSettings

if TYPE_CHECKING:
    from mtl_sed.runs.config import RunConfig

log = logging.getLogger(__name__)


def train(config: "RunConfig") -> dict[str, float]:
    """Do what `mtl-sed train` does: train, resume, or find the run finished. Return the test scores.

    >>> train(load_config("experiment=demo", "alpha=0.8"))["psds1_exact"]
    """
    try:
        with stopping.at_once():
            outcome = launch(Job(config.model_dump(mode="json")))
    except stopping.Stopped as stop:
        if stop.signal == signal.SIGINT:
            raise KeyboardInterrupt from None
        raise
    if not outcome.folder:
        raise RuntimeError(outcome.traceback) if outcome.is_bug else UserError(outcome.error)
    return read_json(outcome.folder / "metrics.json")


class _Devices(Settings):
    trainer: TrainerSettings
    jobs_per_gpu: PositiveInt


def launch(job: Job) -> Outcome:
    """Run a job in child processes, or if it is a lone run with one rank, here, where a debugger can reach it."""
    wanted = _Devices.parse({key: job.settings[key] for key in _Devices.model_fields})
    trainer = wanted.trainer
    places = places_to_fill(trainer.num_nodes, trainer.ranks_per_node)
    if job.number is None and len(places) == 1:
        from mtl_sed.runs.worker import run_rank

        return run_rank(job, places[0], None)
    with ExitStack() as held:
        environment = {}
        if job.shares_gpus and trainer.accelerator != "cpu" and visible_gpus():
            if not isinstance(trainer.devices, int):
                raise UserError("jobs that run side by side take any free GPU: list the GPUs in CUDA_VISIBLE_DEVICES")
            claimed = held.enter_context(claimed_gpus(trainer.devices, wanted.jobs_per_gpu))
            environment["CUDA_VISIBLE_DEVICES"] = gpus = ",".join(claimed)
            log.info("Job %s has GPU %s.", job.number, gpus)
        meeting = None
        if len(places) == places[0].size > 1:  # The ranks meet through a file, which needs no free port.
            meeting = Path(held.enter_context(tempfile.TemporaryDirectory()), "ranks")
        return run_in_children("mtl_sed.runs.worker:run_rank", [(job, p, meeting) for p in places], environment)
