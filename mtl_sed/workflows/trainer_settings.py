"""Where a run trains, and for how long."""

import math
import re
from datetime import timedelta
from typing import Any, Literal, Self

from pydantic import NonNegativeInt, PositiveInt, ValidationInfo, field_validator, model_validator

from mtl_sed.launching.gpus import visible_gpus
from mtl_sed.settings import Settings

MOST_STEPS = 10**9  # of a run that time alone limits


class TrainerSettings(Settings):
    """Named as the arguments of Lightning's Trainer are."""

    accelerator: Literal["auto", "cpu", "gpu", "cuda"]
    devices: PositiveInt | tuple[NonNegativeInt, ...]  # of each node
    num_nodes: PositiveInt = 1
    precision: Literal["auto", "32-true", "bf16-mixed"]
    max_epochs: PositiveInt | None
    max_steps: PositiveInt | None
    max_time: str | None
    check_val_every_n_epoch: PositiveInt | None
    val_check_interval: PositiveInt | None = None  # steps, where no epochs are given
    log_every_n_steps: PositiveInt
    enable_progress_bar: bool

    @model_validator(mode="after")
    def _check_limits(self) -> Self:
        if not (self.max_epochs or self.max_steps or self.max_time):
            raise ValueError("give one of max_epochs, max_steps and max_time")
        return self

    @field_validator("max_time")
    @classmethod
    def _check_time(cls, value: str | None) -> str | None:
        if value is not None and not re.fullmatch(r"\d+:\d\d:\d\d:\d\d", value):
            raise ValueError("write it as DD:HH:MM:SS")
        return value

    @field_validator("precision", mode="before")
    @classmethod
    def _lightning_aliases(cls, value: object) -> object:
        return {"32": "32-true", "bf16": "bf16-mixed"}.get(str(value), value)

    @field_validator("devices", mode="wrap")
    @classmethod
    def _check_devices(cls, value: object, validate: Any, info: ValidationInfo) -> object:
        if value in ("auto", -1):
            return 1 if info.data.get("accelerator") == "cpu" else max(1, len(visible_gpus()))
        try:
            devices = validate(value)
        except ValueError:
            devices = ()
        if not devices or (isinstance(devices, tuple) and len(set(devices)) < len(devices)):
            raise ValueError("give a number, distinct GPU indices as in [0,2], or auto for all")
        return devices

    @property
    def gpu_indices(self) -> tuple[int, ...]:
        return tuple(range(self.devices)) if isinstance(self.devices, int) else self.devices

    @property
    def ranks_per_node(self) -> int:
        return len(self.gpu_indices)

    @property
    def max_seconds(self) -> float:
        return seconds_in(self.max_time)

    def validation_steps(self, steps_per_epoch: int) -> int:
        """Between validations. With neither setting there is only the one at the end."""
        return (self.check_val_every_n_epoch or 0) * steps_per_epoch or self.val_check_interval or MOST_STEPS

    def last_step(self, steps_per_epoch: int) -> int:
        return min((self.max_epochs or MOST_STEPS) * steps_per_epoch, self.max_steps or MOST_STEPS)


def seconds_in(max_time: str | None) -> float:
    if max_time is None:
        return math.inf
    days, hours, minutes, seconds = map(int, max_time.split(":"))
    return timedelta(days=days, hours=hours, minutes=minutes, seconds=seconds).total_seconds()
