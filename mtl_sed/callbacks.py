"""What happens around the training steps: choosing a network, saving progress, and showing it."""

import logging
import time
from collections import defaultdict, deque
from dataclasses import dataclass
from pathlib import Path
from typing import Any, cast

from pytorch_lightning import Callback, LightningModule, Trainer
from pytorch_lightning.callbacks import Checkpoint, TQDMProgressBar
from torch import Tensor

from mtl_sed.batch import Batch
from mtl_sed.errors import require_format
from mtl_sed.files import replacing
from mtl_sed.scoring.postprocessing import PostProcessing
from mtl_sed.scoring.predictions import ClipOutput, Predictions
from mtl_sed.scoring.reference import Reference
from mtl_sed.scoring.selection import SelectionSettings
from mtl_sed.system import MultiTaskSystem

log = logging.getLogger(__name__)

CHECKPOINT_VERSION = 1


@dataclass(frozen=True)
class Choice:
    score: float
    network: str
    step: int
    weights: dict[str, Tensor]


class Selection(Callback):
    """Keeps the student or teacher with the highest score at any validation."""

    def __init__(self, settings: SelectionSettings, reference: Reference, post_processing: PostProcessing) -> None:
        self.settings = settings
        self.reference = reference
        self.post_processing = post_processing
        self.best: Choice | None = None
        self.validated_step = -1
        self._outputs: dict[str, list[ClipOutput]] = defaultdict(list)

    def on_validation_batch_end(self, trainer: Trainer, module: LightningModule, outputs: Any, *_: Any) -> None:
        for name, clips in outputs.items():
            self._outputs[name] += clips

    def on_validation_epoch_end(self, trainer: Trainer, module: LightningModule) -> None:
        self.validated_step = trainer.global_step
        summary = []
        for name, network in cast(MultiTaskSystem, module).candidates.items():
            outputs, frame_seconds = self._outputs.pop(name), network.settings.frame_seconds
            predictions = Predictions.of(outputs, self.reference.durations, network.classes, frame_seconds)
            scores = self.settings.scores(predictions, self.reference, self.post_processing)
            module.log_dict({f"validation/{name}/{key}": value for key, value in scores.items()})
            summary.append(f"{name} " + " + ".join(f"{value:.3f}" for value in scores.values()))
            score = sum(scores.values())
            # Among equals, as when all are 0 early on, the latest has learnt most.
            if self.best is None or (score, trainer.global_step) > (self.best.score, self.best.step):
                weights = {key: tensor.to("cpu", copy=True) for key, tensor in network.state_dict().items()}
                self.best = Choice(score, name, trainer.global_step, weights)
        log.info("Step %d, validation %s: %s", trainer.global_step, " + ".join(scores), ", ".join(summary))

    def state_dict(self) -> dict[str, Any]:
        return {"best": self.best and vars(self.best), "validated_step": self.validated_step}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.best = state_dict["best"] and Choice(**state_dict["best"])
        self.validated_step = state_dict["validated_step"]


class LastCheckpoint(Checkpoint):
    """Replaces one checkpoint after each epoch. It holds the best weights too, so the two never disagree."""

    def __init__(self, path: Path) -> None:
        self.path = path

    def on_train_epoch_end(self, trainer: Trainer, module: LightningModule) -> None:
        with replacing(self.path) as draft:
            trainer.save_checkpoint(draft, weights_only=False)

    def on_save_checkpoint(self, trainer: Trainer, module: LightningModule, checkpoint: dict[str, Any]) -> None:
        checkpoint["format_version"] = CHECKPOINT_VERSION

    def on_load_checkpoint(self, trainer: Trainer, module: LightningModule, checkpoint: dict[str, Any]) -> None:
        require_format(checkpoint.get("format_version"), CHECKPOINT_VERSION, self.path)


class StepLimit(Callback):
    """In place of Lightning's `max_steps`, with which a run that resumes between epochs skips the next one."""

    def __init__(self, steps: int) -> None:
        self.steps = steps

    def _stop_if_reached(self, trainer: Trainer, *_: Any, **__: Any) -> None:
        trainer.should_stop |= trainer.global_step >= self.steps

    on_train_start = on_train_batch_end = _stop_if_reached


class Throughput(Callback):
    """Clips a second over the last few steps, with loading counted and validation not."""

    def __init__(self) -> None:
        self._step_seconds: deque[float] = deque(maxlen=10)
        self._last = 0.0

    def on_train_epoch_start(self, trainer: Trainer, module: LightningModule) -> None:
        self._last = time.perf_counter()

    def on_train_batch_end(
        self, trainer: Trainer, module: LightningModule, outputs: Any, batch: Batch, batch_idx: int
    ) -> None:
        now = time.perf_counter()
        self._step_seconds.append(now - self._last)
        self._last = now
        module.log("step_seconds", self._step_seconds[-1])
        module.log(
            "clips_per_second", len(batch.mels) * len(self._step_seconds) / sum(self._step_seconds), prog_bar=True
        )


class ProgressBar(TQDMProgressBar):
    def get_metrics(self, trainer: Trainer, pl_module: LightningModule) -> dict[str, Any]:
        short = {"loss/total": "loss", "clips_per_second": "clips/s"}
        return {short.get(key, key.removeprefix("loss/")): value for key, value in trainer.progress_bar_metrics.items()}
