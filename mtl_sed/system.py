"""The one LightningModule: a student, its mean teacher, and how they are trained."""

import copy
import math
from collections.abc import Mapping
from typing import Annotated, Any

import numpy as np
import torch
from pydantic import Field, NonNegativeFloat, PositiveFloat
from pytorch_lightning import LightningModule
from pytorch_lightning.utilities.types import OptimizerLRScheduler
from torch import Tensor

from mtl_sed.batch import Batch, Outputs, probabilities
from mtl_sed.data.augment import Augmentation
from mtl_sed.detector import score_clips
from mtl_sed.errors import UserError
from mtl_sed.labels import LABEL_KINDS
from mtl_sed.nn.network import Network
from mtl_sed.objective import Consistency, Objective
from mtl_sed.scoring.predictions import ClipOutput
from mtl_sed.settings import Settings


class OptimizerSettings(Settings):
    lr: PositiveFloat
    ramp_epochs: NonNegativeFloat  # of the learning rate and the consistency weight


class TeacherSettings(Settings):
    decay: Annotated[float, Field(ge=0, lt=1)]
    consistency: NonNegativeFloat
    interpolation_beta: PositiveFloat | None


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
        candidates: tuple[str, ...],
        steps_per_epoch: int,
        seed: int,
    ) -> None:
        """`candidates` says which of student and teacher are validated."""
        super().__init__()
        self.student = network
        self.teacher = copy.deepcopy(network).requires_grad_(False) if teacher else None
        self.objective = objective
        self.augmentation = augmentation
        self.teacher_settings = teacher
        self.lr = optimizer.lr
        self.ramp_steps = optimizer.ramp_epochs * steps_per_epoch
        self.seed = seed
        networks = {"student": self.student, "teacher": self.teacher}
        self.candidates = {name: net for name in candidates if (net := networks[name])} or {"student": self.student}

    def training_step(self, batch: Batch, batch_index: int) -> Tensor:
        # A step's randomness follows from its number, so a resumed run needs no saved generator.
        torch.manual_seed(int(np.random.SeedSequence([self.seed, self.global_step]).generate_state(1)[0]))
        progress = ramp(self.global_step, self.ramp_steps)
        batch = self.augmentation(batch, self.student.settings.time_stride)
        taught = self._teach(batch)
        logits = self.student(self.augmentation.view(batch.mels), batch.audible)
        consistencies = {}
        if settings := self.teacher_settings:
            weight = settings.consistency * progress
            consistencies["consistency"] = Consistency(logits, taught, batch.audible, weight)
            unlabelled = batch.kinds == LABEL_KINDS.index("unlabelled")
            if settings.interpolation_beta and unlabelled.any():
                share = torch.distributions.Beta(settings.interpolation_beta, settings.interpolation_beta).sample()
                consistencies["interpolation"] = self._interpolation(batch, taught, unlabelled, share.item(), weight)
            self.log("consistency_weight", weight)
        losses = self.objective(batch, logits, consistencies)
        self._require_finite(losses)
        for name, loss in losses.items():
            self.log(f"loss/{name}", loss, prog_bar="/" not in name)
        self.log("lr", self.lr * progress)
        return losses["total"]

    @torch.no_grad()
    def _teach(self, batch: Batch) -> dict[str, Outputs]:
        """The teacher's probabilities. It is in training mode, which also keeps its own batch-norm statistics."""
        if self.teacher is None:
            return {}
        logits = self.teacher(self.augmentation.view(batch.mels), batch.audible)
        return {task: probabilities(task, outputs) for task, outputs in logits.items()}

    def _interpolation(
        self, batch: Batch, taught: Mapping[str, Outputs], chosen: Tensor, share: float, weight: float
    ) -> Consistency:
        """On a mixture of two clips, the student should give the same mixture of the teacher's answers."""
        own = chosen.nonzero()[:, 0]
        partners = own.roll(1)  # batches are drawn in random order

        def blend(values: Tensor) -> Tensor:
            return values[partners].lerp(values[own], share)

        audible = batch.audible[own] | batch.audible[partners]
        wanted = {
            task: Outputs(o.frames if o.frames is None else blend(o.frames), blend(o.clip))
            for task, o in taught.items()
        }
        return Consistency(self.student(blend(batch.mels), audible), wanted, audible, weight)

    def optimizer_step(self, *args: Any, **kwargs: Any) -> None:
        super().optimizer_step(*args, **kwargs)
        if self.teacher and self.teacher_settings:
            decay = min(1 - 1 / (self.global_step + 1), self.teacher_settings.decay)
            update = torch.optim.swa_utils.get_ema_multi_avg_fn(decay)
            update(list(self.teacher.parameters()), list(self.student.parameters()), None)

    def validation_step(self, batch: Batch, batch_index: int) -> dict[str, list[ClipOutput]]:
        main_task = [self.student.main_task]
        return {name: score_clips(net, batch.mels, batch.audible, main_task) for name, net in self.candidates.items()}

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
