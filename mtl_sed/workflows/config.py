"""The composed configuration of a run, checked before any work starts."""

import re
from typing import Annotated, Any, Literal, Self

from pydantic import Field, NonNegativeInt, PositiveInt, field_validator, model_validator

from mtl_sed.data.augment import Augmentation
from mtl_sed.data.readers import DatasetSettings
from mtl_sed.labels import LabelKind
from mtl_sed.nn.network import NetworkSettings
from mtl_sed.objective import LossSettings, Weighting
from mtl_sed.scoring.selection import TASK_OF_METRIC, SelectionSettings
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


class Recipe(Settings):
    """How one network is trained. A two-stage run has two."""

    seed: NonNegativeInt
    tasks: Annotated[tuple[TaskName, ...], Field(min_length=1)]
    quotas: dict[LabelKind, NonNegativeInt]
    model: NetworkSettings
    pretrained: str | None
    loss: LossSettings
    augment: Augmentation = Augmentation()
    optimizer: OptimizerSettings
    teacher: TeacherSettings | None
    selection: SelectionSettings
    post_processing: TuningSettings
    trainer: TrainerSettings

    @model_validator(mode="after")
    def _check_tasks(self) -> Self:
        main, *auxiliary = self.tasks
        if len(set(self.tasks)) < len(self.tasks) or not set(auxiliary) <= {"acc", "scene"} or main == "acc":
            raise ValueError("tasks must be one of events, tags and scene, followed by any of acc and scene")
        if (scored := TASK_OF_METRIC[self.selection.metric]) != main:
            raise ValueError(f"selection.metric={self.selection.metric} scores {scored}, and the main task is {main}")
        return self


class PseudoLabelSettings(Settings):
    file: AbsolutePath | None  # in place of stage 1
    quota: Literal["unlabelled", "weak"]


class RunConfig(Recipe, DatasetSettings):
    experiment: str
    alpha: float
    weighting: Weighting
    grouping: dict[str, tuple[str, ...]] = Field(default_factory=dict)
    skip_sources: tuple[Literal["synthetic", "strong_real", "weak", "unlabelled"], ...]
    stage1: Recipe | None = None
    pseudo_labels: PseudoLabelSettings
    run_dir: AbsolutePath
    sweep_dir: AbsolutePath
    stage1_dir: AbsolutePath

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.weighting.alpha != self.alpha:
            raise ValueError(f"weighting.alpha follows alpha; write alpha={self.weighting.alpha:g}")
        if len(self.tasks) == 1 and self.weighting.auxiliary_weight:
            raise ValueError(
                f"alpha={self.alpha:g} gives weight to an auxiliary task, and experiment={self.experiment} has none"
            )
        if self.stage1 and self.stage1.tasks != ("tags",):
            raise ValueError("stage1.tasks must be [tags]")
        if (self.stage1 or self.pseudo_labels.file) and not self.quotas.get(self.pseudo_labels.quota):
            raise ValueError(f"pseudo-labelled clips fill quotas.{self.pseudo_labels.quota}, which is 0")
        return self
