"""The one LightningModule: a student, its mean teacher, and how they are trained."""

import copy
from collections.abc import Mapping
from typing import Annotated, Any

import numpy as np
import torch
from pydantic import Field, NonNegativeFloat, PositiveFloat
from pytorch_lightning import LightningModule
from torch import Tensor

from mtl_sed import ranks
from mtl_sed.batch import Batch, Outputs, probabilities
from mtl_sed.data.augment import Augmentation
from mtl_sed.labels import LABEL_KINDS
from mtl_sed.nn.network import Network
from mtl_sed.objective import Consistency, Objective
from mtl_sed.settings import Settings
from mtl_sed.training.optimizer import OptimizerSettings, ramp
from mtl_sed.weighting import LearnedWeights


class TeacherSettings(Settings):
    decay: Annotated[float, Field(ge=0, lt=1)]
    consistency: NonNegativeFloat
    interpolation_beta: PositiveFloat | None


class MultiTaskSystem(LightningModule):
    def __init__(
        self,
        network: Network,
        objective: Objective,
        augmentation: Augmentation,
        optimizer: OptimizerSettings,
        teacher: TeacherSettings | None,
        steps_per_epoch: int,
        unlabelled_clips: int,
        seed: int,
    ) -> None:
        super().__init__()
        self.student = network
        self.teacher = copy.deepcopy(network).requires_grad_(False) if teacher else None
        self.objective = objective
        self.augmentation = augmentation
        self.teacher_settings = teacher
        self.optimizer_settings = optimizer
        self.ramp_steps = optimizer.ramp_epochs * steps_per_epoch
        self.unlabelled_clips = unlabelled_clips  # of a batch; counting them there would wait for a GPU
        self.seed = seed
        self.step = 0  # over all starts, where Lightning's global_step counts this one's
        self.progress = 0.0  # the share of the run's steps or time that is spent by the middle of the coming step
        self.optimizer_state: dict[str, Any] | None = None  # to go on from

    @property
    def lr(self) -> float:
        """Of the coming step."""
        settings = self.optimizer_settings
        return (
            settings.lr * ramp(self.step, self.ramp_steps) * (settings.fitted(self.progress) if settings.fitted else 1)
        )

    def training_step(self, batch: Batch, batch_index: int) -> dict[str, Any]:
        """Every rank augments the whole batch alike and computes the whole loss. Only the networks' work is shared."""
        self._reseed()
        batch = self.augmentation(batch, self.student.settings.time_stride)
        teachers_view = self.augmentation.view(batch.mels) if self.teacher else batch.mels
        students_view = self.augmentation.view(batch.mels)
        beta = self.teacher_settings and self.teacher_settings.interpolation_beta
        share = torch.distributions.Beta(beta, beta).sample().item() if beta else None

        self._reseed(1 + ranks.index())  # for dropout
        taught = self._teach(teachers_view, batch.audible)
        logits = _shared_forward(self.student, students_view, batch.audible)
        consistencies = {}
        rates = {"lr": self.lr} | {f"weight/{task}": w for task, w in self.objective.weights.current().items()}
        if self.teacher_settings:
            rates["consistency_weight"] = weight = self.teacher_settings.consistency * ramp(self.step, self.ramp_steps)
            consistencies["consistency"] = Consistency(logits, taught, batch.audible, weight)
            if share is not None and self.unlabelled_clips:
                consistencies["interpolation"] = self._interpolation(batch, taught, share, weight)
        losses = self.objective(batch, logits, consistencies)
        return {
            "loss": losses["total"],
            "terms": {name: loss.detach() for name, loss in losses.items()},
            "rates": rates,
        }

    def _reseed(self, stream: int = 0) -> None:
        """A step's randomness follows from its number, so a resumed run needs no saved generator."""
        torch.manual_seed(int(np.random.SeedSequence([self.seed, self.step, stream]).generate_state(1)[0]))

    @torch.no_grad()
    def _teach(self, mels: Tensor, audible: Tensor) -> dict[str, Outputs]:
        """The teacher's probabilities. It is in training mode, which also keeps its own batch-norm statistics."""
        if self.teacher is None:
            return {}
        logits = _shared_forward(self.teacher, mels, audible)
        return {task: probabilities(task, outputs) for task, outputs in logits.items()}

    def _interpolation(self, batch: Batch, taught: Mapping[str, Outputs], share: float, weight: float) -> Consistency:
        """On a mixture of two unlabelled clips, the student should give that mixture of the teacher's answers."""
        own = (batch.kinds == LABEL_KINDS.index("unlabelled")).nonzero_static(size=self.unlabelled_clips)[:, 0]
        partners = own.roll(1)  # batches are drawn in random order

        def blend(values: Tensor) -> Tensor:
            return values[partners].lerp(values[own], share)

        audible = batch.audible[own] | batch.audible[partners]
        wanted = {task: outputs.map(blend) for task, outputs in taught.items()}
        return Consistency(_shared_forward(self.student, blend(batch.mels), audible), wanted, audible, weight)

    def optimizer_step(self, epoch: int, batch_index: int, optimizer: Any, closure: Any = None) -> None:
        for group in optimizer.param_groups:
            if not group.get("keeps_lr"):
                group["lr"] = self.lr
        optimizer.step(closure)
        if self.teacher and self.teacher_settings:
            decay = min(1 - 1 / (self.step + 1), self.teacher_settings.decay)
            update = torch.optim.swa_utils.get_ema_multi_avg_fn(decay)
            update(list(self.teacher.parameters()), list(self.student.parameters()), None)
        self.step += 1

    def configure_optimizers(self) -> torch.optim.Optimizer:
        optimizer = self.optimizer_settings.build(self.student)
        if isinstance(weights := self.objective.weights, LearnedWeights):
            own = {"lr": weights.lr, "keeps_lr": True, "weight_decay": 0}
            optimizer.add_param_group({"params": list(weights.parameters()), **own})
        if self.optimizer_state:
            optimizer.load_state_dict(self.optimizer_state)
            self.optimizer_state = None
        return optimizer


def _shared_forward(network: Network, mels: Tensor, audible: Tensor) -> dict[str, Outputs]:
    """The logits of all the clips, of which this rank computes its share."""
    logits = network(mels[ranks.own()], audible[ranks.own()])
    return {task: outputs.map(lambda share: ranks.gathered(share, len(mels))) for task, outputs in logits.items()}
