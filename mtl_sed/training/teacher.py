"""The mean teacher (Tarvainen and Valpola, 2017), and the targets that it gives the student."""

from collections.abc import Mapping
from typing import Annotated

import torch
from pydantic import Field, NonNegativeFloat, PositiveFloat
from torch import Tensor

from mtl_sed.core.batch import Batch, Outputs
from mtl_sed.core.labels import LABEL_KINDS
from mtl_sed.core.settings import Settings
from mtl_sed.nn.network import Network


class TeacherSettings(Settings):
    decay: Annotated[float, Field(ge=0, lt=1)]
    consistency: NonNegativeFloat  # At 0 the teacher is never run, and only averages the student.
    interpolation_beta: PositiveFloat | None

    def draw_share(self, device: torch.device) -> Tensor | None:
        """Draw the first clip's weight in each mixture for interpolation consistency. Return None if that is off."""
        if not self.interpolation_beta:
            return None
        beta = torch.full((), self.interpolation_beta, device=device)
        return torch.distributions.Beta(beta, beta, validate_args=False).sample()

    def follow(self, teacher: Network, student: Network, steps_before: int) -> None:
        """Update the teacher: at first to the mean of the student so far, and later to a moving average by `decay`."""
        update = torch.optim.swa_utils.get_ema_multi_avg_fn(min(1 - 1 / (steps_before + 1), self.decay))
        update(self._averaged(teacher), self._averaged(student), None)

    def _averaged(self, network: Network) -> list[Tensor]:
        """Return the tensors to average. Batch-norm statistics are among them only if the teacher is never run."""
        statistics = [] if self.consistency else [each for each in network.buffers() if each.is_floating_point()]
        return [*network.parameters(), *statistics]


def interpolated(
    batch: Batch, taught: Mapping[str, Outputs], share: Tensor
) -> tuple[Tensor, Tensor, Tensor | None, dict[str, Outputs]]:
    """Mix pairs of unlabelled clips. Return their mels, audible and encoded frames, and the teacher's mixed scores."""
    own = (batch.kinds == LABEL_KINDS.index("unlabelled")).nonzero_static(size=batch.unlabelled)[:, 0]
    partners = own.roll(1)  # Batches are drawn in random order.

    def blend(values: Tensor) -> Tensor:
        return values[partners].lerp(values[own], share)

    wanted = {task: outputs.map(blend) for task, outputs in taught.items()}
    return blend(batch.mels), batch.audible[own] | batch.audible[partners], batch.with_encoded(blend).encoded, wanted
