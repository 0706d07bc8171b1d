"""One process of a job, which connects to the other ranks and trains with them."""

import logging
import os
from contextlib import ExitStack
from pathlib import Path

import torch
import torch.distributed as dist
from filelock import FileLock
from pytorch_lightning.plugins.environments import SLURMEnvironment

from mtl_sed.distributed import ranks
from mtl_sed.distributed.children import Outcome
from mtl_sed.distributed.places import Place, taking
from mtl_sed.reporting.messages import showing_messages
from mtl_sed.runs.config import RunConfig
from mtl_sed.runs.dashboard import agents_sweep, answer_agent
from mtl_sed.runs.job import Job
from mtl_sed.runs.preparation import Preparation, training_device
from mtl_sed.runs.resuming import folder_that_holds, has_finished
from mtl_sed.runs.steps import run


def run_rank(job: Job, place: Place, meeting: Path | None) -> Outcome:
    """Run one rank of a job. The ranks find each other through the `meeting` file, if one process started them all."""
    config = RunConfig.parse(job.settings)
    with showing_messages(logging.INFO if place.rank == 0 else logging.ERROR), taking(place), ExitStack() as group:
        if place.size > 1:
            if "OMP_NUM_THREADS" not in os.environ and meeting:
                torch.set_num_threads(max(1, torch.get_num_threads() // place.ranks_per_node))
            store = dist.FileStore(str(meeting), place.size) if meeting else _store(place, job.number or 0)
            group.enter_context(ranks.joined(store, place.rank, place.size, training_device(config.trainer)))
        # The first rank's settings hold for all, since a time or a variable in them may resolve differently.
        prepared = Preparation.of(ranks.on_first(lambda: config))
        if not job.has_own_folder:
            in_sweep = job.number is not None or agents_sweep()
            folder = ranks.on_first(lambda: _its_folder(prepared, group if in_sweep else None))
            if folder != prepared.run.path:
                prepared = Preparation.of(ranks.on_first(lambda: config.model_copy(update={"run_dir": folder})))
        if is_skipped := ranks.on_first(lambda: has_finished(prepared)):
            ranks.on_first(lambda: print(f"Skipped, since it has finished: {prepared.run.path}"))
            ranks.on_first(lambda: answer_agent(prepared.config, prepared.run))
        else:
            run(prepared, in_sweep=job.number is not None)
        score = ranks.on_first(prepared.run.validation_score)  # Another node may not see the new files yet.
        return Outcome("skipped" if is_skipped else "finished", prepared.run.path, score=score)


def _store(place: Place, job_number: int) -> dist.Store:
    """Return a store for this job alone, since ranks that a launcher started go through a sweep at their own pace."""
    if "TORCHELASTIC_RUN_ID" in os.environ:
        store, _, _ = next(dist.rendezvous("env://"))
        return dist.PrefixStore(f"job{job_number}/{os.environ['TORCHELASTIC_RESTART_COUNT']}", store)
    cluster = SLURMEnvironment(auto_requeue=False)  # it prefers MASTER_ADDR and MASTER_PORT where they are set
    # SLURM jobs that run at once have consecutive ports, so the ports of a sweep's jobs are spaced widely.
    port = 1024 + (cluster.main_port - 1024 + 97 * job_number) % (2**16 - 1024)
    return dist.TCPStore(cluster.main_address, port, place.size, place.rank == 0, dist.default_pg_timeout)


def _its_folder(prepared: Preparation, held_in_sweep: ExitStack | None) -> Path:
    """Return the job's folder. Identical jobs of a sweep take turns, so one trains and the rest find it finished."""
    if held_in_sweep:
        held_in_sweep.enter_context(FileLock(prepared.run.path.parent / ".turns" / f"{prepared.key}.lock"))
    return prepared.run.path if prepared.run.config.exists() else folder_that_holds(prepared) or prepared.run.path
