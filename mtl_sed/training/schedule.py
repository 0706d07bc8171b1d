"""How the learning rate and the consistency weight change over a run."""

import math

from pytorch_lightning import Trainer
from pytorch_lightning.callbacks import Timer

from mtl_sed.core.errors import UserError
from mtl_sed.distributed import ranks


def ramp(step: int, length: float) -> float:
    """Laine and Aila's ramp, from exp(-5) to 1."""
    return math.exp(-5 * (1 - step / length) ** 2) if step < length else 1.0


def progress(trainer: Trainer) -> float:
    """Return the share of the run that is over by the middle of the next step. All ranks must call this together."""
    if (steps := expected_steps(trainer)) == math.inf and time_spent(trainer) is None:
        raise UserError("optimizer.fitted needs to know when training ends; give max_epochs, max_steps or max_time")
    (millionths,) = ranks.highest(round(1e6 * spent)) if (spent := time_spent(trainer)) is not None else (0,)
    step = trainer.global_step
    return (step + 0.5) * max(1 / steps, millionths / 1e6 / max(step, 1))


def expected_steps(trainer: Trainer) -> float:
    """Return the number of steps that the limits on steps and epochs allow, or infinity if there are none."""
    steps = trainer.estimated_stepping_batches
    return math.inf if steps < 0 else steps


def time_spent(trainer: Trainer) -> float | None:
    """Return the elapsed time as a share of `max_time`, or None if there is no time limit."""
    for timer in trainer.callbacks:  # type: ignore[attr-defined]
        if isinstance(timer, Timer) and (left := timer.time_remaining()) is not None:
            return (spent := timer.time_elapsed()) / max(spent + left, 1)
    return None
