"""The composed configuration of a run, checked before any work starts."""

import re
from typing import Annotated, Any, Literal, Self

from pydantic import ConfigDict, Field, NonNegativeInt, PositiveInt, field_validator, model_validator

from mtl_sed.data.augment import Augmentation
from mtl_sed.data.desed import Desed
from mtl_sed.data.synthetic import Synthetic
from mtl_sed.labels import LabelKind
from mtl_sed.nn.network import NetworkSettings
from mtl_sed.objective import LossSettings, Weighting
from mtl_sed.scoring.tuning import TuningSettings
from mtl_sed.settings import AbsolutePath, Settings
from mtl_sed.system import OptimizerSettings, TeacherSettings
from mtl_sed.tasks import TaskName


class TrainerSettings(Settings):
    """The arguments of Lightning's Trainer that this toolkit's results hold under."""

    accelerator: Literal["auto", "cpu", "gpu", "cuda"]
    devices: Literal[1] | tuple[NonNegativeInt]
    precision: Literal["auto", "32-true", "bf16-mixed"]
    max_epochs: PositiveInt
    max_steps: PositiveInt | None
    max_time: str | None
    check_val_every_n_epoch: PositiveInt
    log_every_n_steps: PositiveInt
    enable_progress_bar: bool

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
    def _one_device(cls, value: object, validate: Any) -> object:
        try:
            return validate(value)
        except ValueError:
            raise ValueError("a run uses one device: give 1, or one GPU's index as in [2]") from None


class DatasetConfig(Settings):
    """What is needed to find a run's clips again."""

    model_config = ConfigDict(extra="ignore")

    dataset: Annotated[Desed | Synthetic, Field(discriminator="name")]


class RunConfig(DatasetConfig):
    model_config = ConfigDict(extra="forbid")

    experiment: str
    seed: NonNegativeInt
    alpha: float
    tasks: tuple[TaskName, ...]
    quotas: dict[LabelKind, NonNegativeInt]
    model: NetworkSettings
    grouping: dict[str, tuple[str, ...]] = Field(default_factory=dict)
    weighting: Weighting
    loss: LossSettings
    augment: Augmentation = Augmentation()
    optimizer: OptimizerSettings
    teacher: TeacherSettings | None
    post_processing: TuningSettings
    trainer: TrainerSettings
    run_dir: AbsolutePath
    sweep_dir: AbsolutePath
    cache_dir: AbsolutePath

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.tasks[:1] != ("events",) or len(set(self.tasks)) < len(self.tasks):
            raise ValueError("tasks must begin with events, and name no task twice")
        if len(self.tasks) == 1 and self.weighting.auxiliary_weight:
            raise ValueError(
                f"alpha={self.alpha:g} gives weight to an auxiliary task, and experiment={self.experiment} has none"
            )
        return self

    def identity(self) -> dict[str, Any]:
        """The settings that decide a run's result, and so must not change when it resumes."""
        free = {"accelerator", "devices", "log_every_n_steps", "enable_progress_bar"}
        return self.model_dump(exclude={"run_dir": True, "sweep_dir": True, "cache_dir": True, "trainer": free})
