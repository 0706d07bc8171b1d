"""What follows each step: logging, saving, stopping and validating, in that order.

Lightning sees one long epoch, from the step that a run has reached to its last. A resumed run so depends on none of
Lightning's loop state, and goes on from any step as if it had never stopped.
"""

import time
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from pytorch_lightning import Callback, LightningModule, Trainer

from mtl_sed import ranks, stopping
from mtl_sed.training.checkpoint import Checkpoint
from mtl_sed.training.curves import Curves
from mtl_sed.training.monitor import Monitor
from mtl_sed.training.system import MultiTaskSystem
from mtl_sed.training.validation import Selection

LONGEST_UNSAVED_SECONDS = 300
SAVING_SHARE = 0.03  # of the time, at most, for the checkpoints at the ends of epochs


@dataclass(frozen=True)
class Schedule:
    last_step: int
    most_seconds: float
    steps_per_epoch: int
    validate_every: int
    log_every: int

    def progress(self, step: int, seconds: float) -> float:
        """Towards whichever limit is nearer, at the middle of the coming step."""
        return (step + 0.5) * max(1 / self.last_step, seconds / max(step, 1) / max(self.most_seconds, 1))


class Course(Callback):
    monitor: Monitor

    def __init__(
        self,
        system: MultiTaskSystem,
        selection: Selection,
        schedule: Schedule,
        curves: Curves,
        checkpoint: Path,
        stored: Checkpoint | None,
    ) -> None:
        """Saves to `checkpoint`, and goes on from what is `stored`."""
        self.system = system
        self.selection = selection
        self.schedule = schedule
        self.curves = curves
        self.checkpoint = checkpoint
        self.seconds_before = 0.0
        if stored:
            system.load_state_dict(stored.state_dict)
            system.step, system.optimizer_state, self.seconds_before = stored.step, stored.optimizer, stored.seconds
            selection.load_state_dict(stored.selection)
        system.progress = schedule.progress(system.step, self.seconds_before)
        out_of_time = system.step > 0 and self.seconds_before >= schedule.most_seconds
        self.is_over = out_of_time or system.step >= schedule.last_step
        self._signals = ExitStack()

    def validate_if_due(self, in_bfloat16: bool) -> None:
        step = self.system.step
        is_due = self.is_over or (step > 0 and step % self.schedule.validate_every == 0)
        if is_due and self.selection.validated_step != step:
            started = time.monotonic()
            with torch.autocast(self.system.device.type, torch.bfloat16, in_bfloat16):
                scores = self.selection.validate(self.system)
            self.curves.add(step, scores | {"validation_seconds": time.monotonic() - started})

    def on_train_start(self, trainer: Trainer, module: LightningModule) -> None:
        self._signals.enter_context(stopping.deferred())  # in place of Lightning's handler, which exits with status 0
        self._started = self._saved = time.monotonic()
        self._saving_seconds = 0.0
        self.monitor.start_clock()

    def on_train_batch_end(self, trainer: Trainer, module: LightningModule, outputs: Any, *_: Any) -> None:
        step, schedule, now = self.system.step, self.schedule, time.monotonic()
        seconds, unsaved_seconds = self.seconds_before + now - self._started, now - self._saved
        may_save = step % schedule.steps_per_epoch == 0 and SAVING_SHARE * unsaved_seconds >= self._saving_seconds
        signal, is_over, must_save, milliseconds = ranks.highest(
            stopping.received(),
            int(step >= schedule.last_step or seconds >= schedule.most_seconds),
            int(ranks.index() == 0 and (may_save or unsaved_seconds >= LONGEST_UNSAVED_SECONDS)),
            round(1000 * seconds),
        )
        self.system.progress = schedule.progress(step, milliseconds / 1000)
        self.is_over = trainer.should_stop = bool(is_over)
        saves, logs = signal or is_over or must_save, is_over or step % schedule.log_every == 0
        self.monitor.add(step, outputs["terms"])
        if not (saves or logs or step % schedule.validate_every == 0 or module.device.type == "cpu"):
            return
        reading = self.monitor.read()
        steps_in_time = (schedule.most_seconds - seconds) * step / seconds
        self.monitor.bar.total = round(min(schedule.last_step, step + max(steps_in_time, 0)))
        if logs:
            self.curves.add(step, reading | {name: float(rate) for name, rate in outputs["rates"].items()})
        if saves:
            ranks.on_first(lambda: self._save(trainer, seconds))
        if signal:
            raise stopping.Stopped(signal)
        self.validate_if_due(trainer.precision == "bf16-mixed")
        if is_over:  # again, so that a run that trains on remembers this validation
            ranks.on_first(lambda: self._save(trainer, seconds))
        self.monitor.start_clock()

    def _save(self, trainer: Trainer, seconds: float) -> None:
        started, optimizer = time.monotonic(), trainer.optimizers[0].state_dict()
        stored = Checkpoint(self.system.step, seconds, self.system.state_dict(), optimizer, self.selection.state_dict())
        stored.save(self.checkpoint)
        self._saved = time.monotonic()
        self._saving_seconds = self._saved - started

    def _finish(self, *_: Any) -> None:
        self.monitor.bar.close()
        self._signals.close()

    on_train_end = on_exception = _finish  # type: ignore[assignment]
