"""The one LightningModule: a student, its mean teacher, and how they are trained."""

import copy
import math
from typing import Annotated, Any

import numpy as np
import torch
from pydantic import Field, NonNegativeFloat, PositiveFloat
from pytorch_lightning import LightningModule
from pytorch_lightning.utilities.types import OptimizerLRScheduler
from torch import Tensor

from mtl_sed.batch import Batch
from mtl_sed.data.augment import Augmentation
from mtl_sed.detector import score_events
from mtl_sed.errors import UserError
from mtl_sed.nn.network import Network
from mtl_sed.objective import Objective
from mtl_sed.scoring.predictions import ClipOutput
from mtl_sed.settings import Settings


class OptimizerSettings(Settings):
    lr: PositiveFloat
    ramp_epochs: NonNegativeFloat  # of the learning rate and the consistency weight


class TeacherSettings(Settings):
    decay: Annotated[float, Field(ge=0, lt=1)]
    consistency: NonNegativeFloat


def ramp(step: int, length: float) -> float:
    """Laine and Aila's ramp, from exp(-5) to 1."""
    return math.exp(-5 * (1 - step / length) ** 2) if step < length else 1.0


class MultiTaskSystem(LightningModule):
    def __init__(
        self,
        network: Network,
        objective: Objective,
        augmentation: Augmentation,
        optimizer: OptimizerSettings,
        teacher: TeacherSettings | None,
        steps_per_epoch: int,
        seed: int,
    ) -> None:
        super().__init__()
        self.student = network
        self.teacher = copy.deepcopy(network).requires_grad_(False) if teacher else None
        self.objective = objective
        self.augmentation = augmentation
        self.teacher_settings = teacher
        self.lr = optimizer.lr
        self.ramp_steps = optimizer.ramp_epochs * steps_per_epoch
        self.seed = seed

    @property
    def networks(self) -> dict[str, Network]:
        return {"student": self.student} | ({"teacher": self.teacher} if self.teacher else {})

    def training_step(self, batch: Batch, batch_index: int) -> Tensor:
        # A step's randomness follows from its number, so a resumed run needs no saved generator.
        torch.manual_seed(int(np.random.SeedSequence([self.seed, self.global_step]).generate_state(1)[0]))
        batch = self.augmentation(batch, self.student.settings.time_stride)
        taught, consistency = None, 0.0
        if self.teacher and self.teacher_settings:
            consistency = self.teacher_settings.consistency * ramp(self.global_step, self.ramp_steps)
            with torch.no_grad():  # in training mode, which also keeps the teacher's own batch-norm statistics
                taught = self.teacher(self.augmentation.view(batch.mels), batch.audible)
        logits = self.student(self.augmentation.view(batch.mels), batch.audible)
        losses = self.objective(batch, logits, taught, consistency)
        self._require_finite(losses)
        for name, loss in losses.items():
            self.log(f"loss/{name}", loss, prog_bar="/" not in name)
        self.log_dict({"lr": self.lr * ramp(self.global_step, self.ramp_steps), "consistency_weight": consistency})
        return losses["total"]

    def optimizer_step(self, *args: Any, **kwargs: Any) -> None:
        super().optimizer_step(*args, **kwargs)
        if self.teacher and self.teacher_settings:
            decay = min(1 - 1 / (self.global_step + 1), self.teacher_settings.decay)
            update = torch.optim.swa_utils.get_ema_multi_avg_fn(decay)
            update(list(self.teacher.parameters()), list(self.student.parameters()), None)

    def validation_step(self, batch: Batch, batch_index: int) -> dict[str, list[ClipOutput]]:
        return {name: score_events(network, batch.mels, batch.audible) for name, network in self.networks.items()}

    def configure_optimizers(self) -> OptimizerLRScheduler:
        optimizer = torch.optim.Adam(self.student.parameters(), self.lr, fused=True)
        schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: ramp(step, self.ramp_steps))
        return {"optimizer": optimizer, "lr_scheduler": {"scheduler": schedule, "interval": "step"}}

    def _require_finite(self, losses: dict[str, Tensor]) -> None:
        if not losses["total"].isfinite():
            name, value = next((name, loss.item()) for name, loss in losses.items() if not loss.isfinite())
            raise UserError(
                f"the loss {name} became {value} at step {self.global_step}; lower optimizer.lr={self.lr:g}"
            )
