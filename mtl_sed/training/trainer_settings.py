"""Where a run trains, and for how long."""

import inspect
import math
import re
from collections.abc import Collection, Mapping
from datetime import timedelta
from typing import Annotated, Any, Literal, Self

from pydantic import (
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveInt,
    ValidationInfo,
    field_validator,
    model_validator,
)

from mtl_sed.core.settings import OpenSettings
from mtl_sed.distributed.gpus import visible_gpus

NEVER = 10**9  # steps


class TrainerSettings(OpenSettings):
    """Arguments of Lightning's Trainer. Those that have no field here go to it as they are."""

    accelerator: Literal["auto", "cpu", "gpu", "cuda"]
    devices: PositiveInt | tuple[NonNegativeInt, ...]  # of each node
    num_nodes: PositiveInt = 1
    precision: Literal["auto", "32-true", "bf16-mixed", "16-mixed"]
    max_epochs: PositiveInt | None
    max_steps: PositiveInt | None
    max_time: str | None
    check_val_every_n_epoch: PositiveInt | None
    val_check_interval: PositiveInt | Annotated[float, Field(gt=0, lt=1)] | None = None  # steps, or a share of an epoch
    log_every_n_steps: PositiveInt
    enable_progress_bar: bool
    accumulate_grad_batches: PositiveInt = 1
    gradient_clip_val: NonNegativeFloat | None = None
    compile: bool = False  # the one setting here that is not Lightning's

    @classmethod
    def known_keys(cls) -> Collection[str]:
        from pytorch_lightning import Trainer  # A command that only starts other processes has no other need for it.

        return [*inspect.signature(Trainer).parameters, "compile"]

    @classmethod
    def passes_on(cls, key: str, values: Mapping[str, Any]) -> bool:
        return key in cls.known_keys()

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
        return {"32": "32-true", "bf16": "bf16-mixed", "16": "16-mixed"}.get(str(value), value)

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

    def arguments(self) -> dict[str, Any]:
        """Return the fields as arguments for Lightning's Trainer, with the limits and intervals converted for it."""
        epochs, interval = self.check_val_every_n_epoch, self.val_check_interval
        if isinstance(interval, float):
            epochs = epochs or 1
        else:  # Lightning counts batches. With neither setting, there is only the validation at the end.
            interval = None if epochs else (interval or NEVER) * self.accumulate_grad_batches
        return {name: getattr(self, name) for name in type(self).model_fields if name != "compile"} | {
            "max_epochs": self.max_epochs or -1,
            "max_steps": self.max_steps or -1,
            "check_val_every_n_epoch": epochs,
            "val_check_interval": interval,
        }


def seconds_in(max_time: str | None) -> float:
    if max_time is None:
        return math.inf
    days, hours, minutes, seconds = map(int, max_time.split(":"))
    return timedelta(days=days, hours=hours, minutes=minutes, seconds=seconds).total_seconds()
