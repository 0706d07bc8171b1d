"""What `mtl-sed train` adds to a Trainer: a checkpoint that is always recent, and a progress bar over the whole run."""

import math
import sys
import time
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from pytorch_lightning import Callback, LightningModule, Trainer
from tqdm import tqdm

from mtl_sed.distributed import ranks, stopping
from mtl_sed.training.checkpoint import WholeCheckpoints
from mtl_sed.training.schedule import expected_steps, time_spent

LONGEST_UNSAVED_SECONDS = 300
SAVING_SHARE = 0.03  # the largest share of the time that is spent on saving at the ends of epochs
QUIET_SECONDS = 30  # between the progress bar's lines in a log file


class LastCheckpoint(Callback):
    """Saves after epochs, every few minutes, on a signal and at the end.

    It acts just before the next batch or a validation, when the last step's values have reached the loggers.
    """

    def __init__(self, path: Path, writer: WholeCheckpoints) -> None:
        self.path = path
        self.writer = writer
        self.stopped_early = False  # whether another callback stopped the run, so that a higher limit changes nothing
        self._signals = ExitStack()
        self._is_between_steps = False

    def state_dict(self) -> dict[str, Any]:
        return {"stopped_early": self.stopped_early}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.stopped_early = state_dict["stopped_early"]

    def on_fit_start(self, trainer: Trainer, module: LightningModule) -> None:
        trainer.should_stop = trainer.should_stop or self.stopped_early

    def on_train_start(self, trainer: Trainer, module: LightningModule) -> None:
        self._signals.enter_context(stopping.deferred())  # in place of Lightning's handler, which exits with status 0
        self._saved, self._saving_seconds, self._step = time.monotonic(), 0.0, trainer.global_step

    def on_train_batch_end(self, trainer: Trainer, module: LightningModule, *_: Any) -> None:
        """Ask to stop at the step limit, which makes Lightning log and validate the last step."""
        self._is_between_steps, self._step = trainer.global_step > self._step, trainer.global_step
        trainer.should_stop = trainer.should_stop or trainer.global_step >= expected_steps(trainer)

    def on_train_batch_start(self, trainer: Trainer, module: LightningModule, batch: Any, batch_index: int) -> None:
        self._save_if_due(trainer, is_pause=batch_index == 0)

    def on_validation_start(self, trainer: Trainer, module: LightningModule) -> None:
        self._save_if_due(trainer, is_pause=True)

    def on_train_end(self, trainer: Trainer, module: LightningModule) -> None:
        is_at_limit = trainer.global_step >= expected_steps(trainer) or (time_spent(trainer) or 0) >= 1
        self.stopped_early = not is_at_limit
        self.save(trainer)
        self._finish()

    def _finish(self, *_: Any) -> None:
        self._is_between_steps = False
        self._signals.close()

    on_exception = _finish  # type: ignore[assignment]

    def _save_if_due(self, trainer: Trainer, is_pause: bool) -> None:
        """Save if it is time to, but only between optimiser steps, since checkpoints omit accumulated gradients."""
        if not self._is_between_steps:
            return
        unsaved_seconds = time.monotonic() - self._saved
        is_cheap = is_pause and SAVING_SHARE * unsaved_seconds >= self._saving_seconds
        is_due = trainer.is_global_zero and (is_cheap or unsaved_seconds >= LONGEST_UNSAVED_SECONDS)
        signal, must_save = ranks.highest(stopping.received(), int(is_due))
        if signal or must_save:
            self.save(trainer)
        if signal:
            raise stopping.Stopped(signal)

    def save(self, trainer: Trainer) -> None:
        started = time.monotonic()
        trainer.save_checkpoint(self.path, weights_only=False)  # False includes the optimiser's state.
        self.writer.require_saved()
        self._saved = time.monotonic()
        self._saving_seconds = self._saved - started


class StepBar(Callback):
    """One progress bar for the whole run. Lightning's restarts with each epoch, which may be only a few steps."""

    _bar: Any = None

    def on_train_start(self, trainer: Trainer, module: LightningModule) -> None:
        self._bar = tqdm(
            desc="Training",
            initial=trainer.global_step,
            unit="step",
            file=sys.stdout,
            mininterval=0.1 if sys.stdout.isatty() else QUIET_SECONDS,
            dynamic_ncols=True,
        )

    def on_train_batch_end(self, trainer: Trainer, module: LightningModule, *_: Any) -> None:
        step, spent = trainer.global_step, time_spent(trainer)
        total = min(expected_steps(trainer), step / min(spent, 1) if spent else math.inf)
        self._bar.total = None if total == math.inf else round(total)
        if self._bar.update(step - self._bar.n):  # Read values only on a redraw, since reading waits for the GPU.
            self._show_values(trainer)

    def on_train_end(self, trainer: Trainer, module: LightningModule) -> None:
        self._show_values(trainer)
        self._bar.close()

    def on_exception(self, *_: Any) -> None:
        if self._bar is not None:
            self._bar.close()

    def _show_values(self, trainer: Trainer) -> None:
        metrics = trainer.callback_metrics
        shown = {"loss": metrics.get("train/loss"), "clips/s": metrics.get("train/clips_per_second")}
        self._bar.set_postfix({name: float(value) for name, value in shown.items() if value is not None}, False)
