"""Running Lightning's Trainer."""

import logging
import warnings
from collections.abc import Callable
from typing import Any

import torch
from pytorch_lightning import Trainer
from pytorch_lightning.plugins.environments import LightningEnvironment

from mtl_sed import ranks, stopping
from mtl_sed.data.module import SoundDataModule
from mtl_sed.devices import has_gpu, working_gpu
from mtl_sed.errors import UserError
from mtl_sed.launching.places import current_place
from mtl_sed.nn.precision import has_bfloat16
from mtl_sed.training.checkpoint import Checkpoint
from mtl_sed.training.course import Course, Schedule
from mtl_sed.training.curves import Curves, Listener
from mtl_sed.training.monitor import Monitor
from mtl_sed.training.system import MultiTaskSystem
from mtl_sed.training.validation import Choice, Selection
from mtl_sed.workflows.run_folder import RunFolder
from mtl_sed.workflows.trainer_settings import TrainerSettings

log = logging.getLogger(__name__)


class _StartedRanks(LightningEnvironment):
    """The ranks are running and have met, so Lightning starts none, and ignores a cluster's variables."""

    creates_processes_externally = True

    def local_rank(self) -> int:
        return current_place().local_rank

    def node_rank(self) -> int:
        return current_place().node

    def teardown(self) -> None:
        """The environment is not Lightning's to clear."""


def training_device(settings: TrainerSettings) -> torch.device:
    """This rank's. A GPU that does not work is refused even under `auto`, since the CPU could take days."""
    if settings.accelerator == "cpu" or (settings.accelerator == "auto" and not has_gpu()):
        return torch.device("cpu")
    if (found := torch.cuda.device_count()) and found <= max(settings.gpu_indices):
        raise UserError(
            f"trainer.devices needs {max(settings.gpu_indices) + 1} CUDA devices, and PyTorch finds {found}"
        )
    return working_gpu(settings.gpu_indices[current_place().local_rank], "trainer.accelerator=cpu")


def fit(
    run: RunFolder,
    settings: TrainerSettings,
    device: torch.device,
    system: MultiTaskSystem,
    data: SoundDataModule,
    selection: Selection,
    listener: Listener,
    begin: Callable[[], None],
) -> Choice:
    """Train from the start or from the run's checkpoint, and return the best network on validation.

    The first rank calls `begin` once the checkpoint has been read, and before anything is written.
    """
    epoch = data.sampler.steps_per_epoch
    precision = settings.precision
    if precision == "auto":
        precision = "32-true" if ranks.highest(int(not has_bfloat16(device)))[0] else "bf16-mixed"
    schedule = Schedule(
        settings.last_step(epoch),
        settings.max_seconds,
        epoch,
        settings.validation_steps(epoch),
        settings.log_every_n_steps,
    )
    stored = Checkpoint.load(run.checkpoint) if ranks.on_first(run.checkpoint.exists) else None
    ranks.on_first(begin)
    course = Course(system.to(device), selection, schedule, Curves(run.logs, epoch, listener), run.checkpoint, stored)
    del stored  # it is as large as the networks and the optimiser together
    start = f"Resuming after step {system.step}" if system.step else "Training"
    log.info("%s on %s in %s.", start, f"{ranks.count()} ranks" if ranks.count() > 1 else device, precision)
    course.validate_if_due(precision == "bf16-mixed")  # checkpoints are saved before validation
    if not course.is_over:
        data.sampler.steps = range(system.step, schedule.last_step)
        shows_progress = settings.enable_progress_bar and ranks.index() == 0
        foreseen = None if settings.max_time else schedule.last_step
        course.monitor = Monitor(system.step, foreseen, sum(data.sampler.quotas.values()), shows_progress)
        with warnings.catch_warnings():
            # A batch is a few reads from a memory map, which workers would only slow down.
            warnings.filterwarnings("ignore", ".*(does not have many workers|LeafSpec|`srun` command is available)")
            # Gradients of channels-last maps cost DDP one strided copy, of a few kilobytes.
            warnings.filterwarnings("ignore", "Grad strides do not match")
            _trainer(settings, device, precision, course).fit(system, data)
    if signal := ranks.highest(stopping.received())[0]:  # it came during the last validation
        raise stopping.Stopped(signal)
    assert selection.best is not None
    return selection.best


def _trainer(settings: TrainerSettings, device: torch.device, precision: Any, course: Course) -> Trainer:
    for name in ("pytorch_lightning", "lightning_fabric"):
        logging.getLogger(name).setLevel(logging.WARNING)
    return Trainer(
        accelerator=device.type,
        devices=list(settings.gpu_indices) if device.type == "cuda" else settings.ranks_per_node,
        num_nodes=settings.num_nodes,
        strategy="ddp" if ranks.count() > 1 else "auto",
        precision=precision,
        plugins=[_StartedRanks()],
        callbacks=[course],
        max_epochs=1,
        use_distributed_sampler=False,
        logger=False,
        enable_checkpointing=False,
        enable_progress_bar=False,
        enable_model_summary=False,
    )
