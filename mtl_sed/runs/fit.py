"""Lightning's Trainer, set up from a run's settings."""

import logging
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any
from unittest.mock import patch

from lightning_fabric.utilities.exceptions import MisconfigurationException
from pytorch_lightning import Callback, Trainer
from pytorch_lightning.callbacks import Checkpoint, ModelSummary, ProgressBar
from pytorch_lightning.loggers import CSVLogger, Logger
from pytorch_lightning.plugins.environments import LightningEnvironment
from pytorch_lightning.utilities import rank_zero_only

from mtl_sed.core.errors import UserError
from mtl_sed.core.parts import Role, instantiated, targets_in
from mtl_sed.data.module import CorpusDataModule
from mtl_sed.distributed import ranks, stopping
from mtl_sed.distributed.places import current_place
from mtl_sed.nn.precision import has_bfloat16
from mtl_sed.runs.preparation import Preparation
from mtl_sed.training.callbacks import LastCheckpoint, StepBar
from mtl_sed.training.checkpoint import WholeCheckpoints
from mtl_sed.training.system import MultiTaskSystem

log = logging.getLogger(__name__)

CALLBACK = Role("A callback is a subclass of pytorch_lightning.Callback", Callback)
NEEDLESS_WARNINGS = (
    "LeafSpec",
    "`srun` command is available",
    "is smaller than the logging interval",  # Logging counts steps across epochs.
    "callbacks used to create the checkpoint",  # Earlier formats store a Timer even without a time limit.
    "Grad strides do not match",  # Gradients of channels-last maps cost DDP one strided copy, of a few kilobytes.
)


class _StartedRanks(LightningEnvironment):
    """Tells Lightning that the ranks are already running, so it starts none and ignores a cluster's variables."""

    creates_processes_externally = True

    def local_rank(self) -> int:
        return current_place().local_rank

    def node_rank(self) -> int:
        return current_place().node

    def teardown(self) -> None:
        """Leave the environment variables alone, which Lightning would otherwise clear."""


class _Beginning(Callback):
    """Calls `begin` once Lightning has accepted the settings and read the checkpoint, before anything is written."""

    def __init__(self, begin: Callable[[], None]) -> None:
        self.begin = begin

    def on_fit_start(self, trainer: Trainer, system: Any) -> None:
        ranks.on_first(self.begin)
        start = f"Resuming after step {system.steps}" if system.steps else "Training"
        place = f"{ranks.count()} ranks" if ranks.count() > 1 else trainer.strategy.root_device
        log.info("%s on %s in %s.", start, place, trainer.precision)


def fit(
    prepared: Preparation,
    system: MultiTaskSystem,
    data: CorpusDataModule,
    loggers: Sequence[Logger],
    begin: Callable[[], None],
) -> None:
    """Train from the start, or from the run's checkpoint if there is one. The last step is always validated."""
    path = prepared.run.checkpoint
    last = LastCheckpoint(path, WholeCheckpoints())
    with _quietly():
        trainer = _trainer(prepared, loggers, last, begin)
        for logger in trainer.loggers:
            _number_rows_by_steps_taken(logger, system)
        trainer.fit(system, data, ckpt_path=path if ranks.on_first(path.exists) else None)
        if not system.selection.is_current(system.steps, data.validation):
            trainer.validate(system, data, verbose=False)
            last.save(trainer)
    for optimizer in trainer.optimizers:  # Optimiser state is twice the network's size, and scoring needs the memory.
        optimizer.state.clear()
    if signal := ranks.highest(stopping.received())[0]:  # A signal arrived during the last validation.
        raise stopping.Stopped(signal)


def _trainer(prepared: Preparation, loggers: Sequence[Logger], last: LastCheckpoint, begin: Callable) -> Trainer:
    settings, device, run = prepared.config.trainer, prepared.device, prepared.run
    given = settings.arguments() | instantiated(settings.extra)
    callbacks = [part.build(CALLBACK) for part in prepared.config.callbacks.values()] + _listed(given, "callbacks")

    def has(kind: type) -> bool:
        return any(isinstance(callback, kind) for callback in callbacks)

    if settings.enable_progress_bar and ranks.index() == 0 and not has(ProgressBar):
        callbacks.append(StepBar())
    if settings.precision == "auto":
        # On a CPU, float32 with Winograd's transform is as fast as bfloat16 without it.
        needs_float32 = device.type == "cpu" or not has_bfloat16(device)
        given["precision"] = "32-true" if ranks.highest(int(needs_float32))[0] else "bf16-mixed"
    has_own_parts = any(targets_in(prepared.config.model_dump(include={"model", "loss", "augment", "weighting"})))
    indices = settings.gpu_indices[: ranks.count()]  # Stage 1 has one rank under `SoundDataModule.from_config`.
    unless_given = {
        "strategy": "auto" if ranks.count() == 1 else "ddp_find_unused_parameters_true" if has_own_parts else "ddp",
        "default_root_dir": run.path,
        "num_sanity_val_steps": 0,
        "enable_checkpointing": has(Checkpoint),
        "enable_model_summary": has(ModelSummary),
        "enable_autolog_hparams": False,
    }
    fixed = {
        "accelerator": device.type,
        "devices": list(indices) if device.type == "cuda" else len(indices),
        "num_nodes": settings.num_nodes if ranks.count() > 1 else 1,
        "plugins": [_StartedRanks(), last.writer, *_listed(given, "plugins")],
        "callbacks": [_Beginning(begin), *callbacks, last],
        "logger": [CSVLogger(run.path, run.logs.name), *loggers, *_listed(given, "logger")],
        "enable_progress_bar": has(ProgressBar),
    }
    try:
        return Trainer(**unless_given | given | fixed)
    except (ValueError, TypeError) as error:
        raise MisconfigurationException(error) from None


def _number_rows_by_steps_taken(logger: Logger, system: MultiTaskSystem) -> None:
    """Make a logger number rows as the messages and checkpoints do. Lightning would give the tenth step number 9."""
    write = logger.log_metrics
    logger.log_metrics = lambda metrics, step=None: write(metrics, system.steps)  # type: ignore[method-assign]


def _listed(arguments: dict[str, Any], key: str) -> list[Any]:
    """Return a Trainer argument as a list. It may be given as one object, a list, or a boolean, which adds nothing."""
    value = arguments.get(key, [])
    return [] if isinstance(value, bool) else value if isinstance(value, list) else [value]


@contextmanager
def _quietly() -> Iterator[None]:
    """Hide Lightning's tips and needless warnings, and turn its configuration errors into `UserError`s."""
    levels = {logger: logger.level for logger in map(logging.getLogger, ("pytorch_lightning", "lightning_fabric"))}
    for logger in levels:
        logger.setLevel(logging.WARNING)
    try:
        # Lightning takes its rank from a cluster's variables, also where each task is a run of its own.
        with warnings.catch_warnings(), patch.object(rank_zero_only, "rank", ranks.index()):
            warnings.filterwarnings("ignore", f"(?s).*({'|'.join(NEEDLESS_WARNINGS)})")
            yield
    except MisconfigurationException as error:
        raise UserError(f"Lightning refuses the settings under trainer or callbacks: {error}") from None
    finally:
        for logger, level in levels.items():
            logger.setLevel(level)
