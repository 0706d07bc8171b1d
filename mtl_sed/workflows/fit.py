"""Running Lightning's Trainer."""

import logging
import signal
import sys
import warnings
import zipfile
from typing import Any

import torch
from pytorch_lightning import Callback, Trainer
from pytorch_lightning.loggers import CSVLogger
from pytorch_lightning.plugins.environments import LightningEnvironment
from pytorch_lightning.utilities.exceptions import SIGTERMException

from mtl_sed.callbacks import Choice, LastCheckpoint, ProgressBar, Selection, StepLimit, Throughput
from mtl_sed.data.module import SoundDataModule
from mtl_sed.errors import UserError
from mtl_sed.nn.precision import has_bfloat16
from mtl_sed.system import MultiTaskSystem
from mtl_sed.workflows.config import TrainerSettings
from mtl_sed.workflows.run_folder import RunFolder

log = logging.getLogger(__name__)


def choose_device(settings: TrainerSettings) -> torch.device:
    if settings.accelerator == "cpu" or (settings.accelerator == "auto" and not torch.cuda.is_available()):
        return torch.device("cpu")
    index = 0 if isinstance(settings.devices, int) else settings.devices[0]
    if not torch.cuda.is_available() or index >= torch.cuda.device_count():
        raise UserError(f"trainer.accelerator={settings.accelerator}: PyTorch finds no CUDA device {index}")
    return torch.device("cuda", index)


def fit(
    run: RunFolder, settings: TrainerSettings, system: MultiTaskSystem, data: SoundDataModule, selection: Selection
) -> Choice:
    """Train from the start or from the run's checkpoint, and return the best network on validation."""
    trainer = _trainer(run, settings, selection)
    checkpoint = run.checkpoint if run.checkpoint.exists() else None
    if checkpoint and not zipfile.is_zipfile(checkpoint):
        raise UserError(f"{checkpoint} is damaged; without it, the run starts again")
    log.info(
        "%s on %s in %s.", "Resuming" if checkpoint else "Training", trainer.strategy.root_device, trainer.precision
    )
    with warnings.catch_warnings():
        # A batch is a few reads from a memory map, which workers would only slow down.
        warnings.filterwarnings("ignore", ".*(does not have many workers|smaller than the logging interval|LeafSpec)")
        try:
            trainer.fit(system, data, ckpt_path=checkpoint, weights_only=True)
            if selection.validated_step != trainer.global_step:  # a limit was reached between validations
                trainer.validate(system, data, verbose=False)
        except SystemExit as stop:  # after SIGTERM, Lightning would exit with status 0
            log.warning("Stopped. With run_dir=%s, the same command goes on from the last whole epoch.", run.path)
            sys.exit(128 + (signal.SIGTERM if isinstance(stop, SIGTERMException) else signal.SIGINT))
    assert selection.best is not None
    return selection.best


def _trainer(run: RunFolder, settings: TrainerSettings, selection: Selection) -> Trainer:
    for name in ("pytorch_lightning", "lightning_fabric"):
        logging.getLogger(name).setLevel(logging.WARNING)
    callbacks: list[Callback] = [Throughput(), selection, LastCheckpoint(run.checkpoint)]
    if settings.max_steps:
        callbacks.append(StepLimit(settings.max_steps))
    if settings.enable_progress_bar:
        callbacks.append(ProgressBar())
    device = choose_device(settings)
    fastest = "bf16-mixed" if has_bfloat16(device.type) else "32-true"
    arguments: dict[str, Any] = settings.model_dump(exclude={"max_steps"}) | {
        "accelerator": device.type,
        "devices": [device.index] if device.type == "cuda" else 1,
        "precision": fastest if settings.precision == "auto" else settings.precision,
    }
    return Trainer(
        **arguments,
        callbacks=callbacks,
        logger=CSVLogger(run.path, name="logs", flush_logs_every_n_steps=10),
        plugins=[LightningEnvironment()],  # a single process, also inside a cluster's job
        default_root_dir=run.path,
        num_sanity_val_steps=0,
        enable_model_summary=False,
    )
