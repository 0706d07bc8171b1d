"""The composed configuration of a run, checked before any work starts."""

from typing import Annotated, Literal, Self

from pydantic import Field, NonNegativeInt, model_validator

from mtl_sed.data.augment import Augmentation
from mtl_sed.data.readers import DatasetSettings
from mtl_sed.grouping.settings import Grouping
from mtl_sed.labels import LabelKind
from mtl_sed.nn.network import NetworkSettings
from mtl_sed.objective import LossSettings
from mtl_sed.scoring.selection import TASK_OF_METRIC, SelectionSettings
from mtl_sed.scoring.tuning import TuningSettings
from mtl_sed.settings import AbsolutePath, Settings
from mtl_sed.tasks import TaskName
from mtl_sed.training.optimizer import OptimizerSettings
from mtl_sed.training.system import TeacherSettings
from mtl_sed.weighting import Weighting
from mtl_sed.workflows.trainer_settings import TrainerSettings


class Recipe(Settings):
    """How one network is trained. A two-stage run has two."""

    seed: NonNegativeInt
    tasks: Annotated[tuple[TaskName, ...], Field(min_length=1)]
    quotas: dict[LabelKind, NonNegativeInt]
    balance_classes: bool = False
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


class CsvSettings(Settings):
    name: Literal["csv"] = "csv"


class WandbSettings(Settings):
    name: Literal["wandb"]
    project: str
    entity: str | None
    group: str | None
    tags: tuple[str, ...]
    mode: Literal["online", "offline", "disabled"] | None
    upload_audio: bool
    upload_model: bool


class RunConfig(Recipe, DatasetSettings):
    experiment: str
    alpha: float | None
    weighting: Weighting
    grouping: Grouping = Field(default_factory=dict)
    skip_sources: tuple[Literal["synthetic", "strong_real", "weak", "unlabelled"], ...]
    stage1: Recipe | None = None
    pseudo_labels: PseudoLabelSettings
    logger: Annotated[CsvSettings | WandbSettings, Field(discriminator="name")] = CsvSettings()
    run_dir: AbsolutePath
    sweep_dir: AbsolutePath
    stage1_dir: AbsolutePath

    @property
    def runs_stage1(self) -> bool:
        return self.stage1 is not None and self.pseudo_labels.file is None

    @property
    def task_weights(self) -> dict[TaskName, float]:
        return self.weighting.task_weights(self.tasks)

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.weighting.alpha != self.alpha:
            raise ValueError(f"weighting.alpha follows alpha; write alpha={self.weighting.alpha}")
        if len(self.tasks) == 1 and not self.weighting.is_single_task:
            cause = "weighting=learned" if self.alpha is None else f"alpha={self.alpha:g}"
            raise ValueError(f"{cause} gives weight to an auxiliary task, and experiment={self.experiment} has none")
        if self.stage1 and self.stage1.tasks != ("tags",):
            raise ValueError("stage1.tasks must be [tags]")
        layouts = {(r.trainer.num_nodes, r.trainer.ranks_per_node) for r in (self, self.stage1) if r}
        if len(layouts) > 1:
            raise ValueError("both stages run on the same ranks: set only trainer.devices and trainer.num_nodes")
        if (self.stage1 or self.pseudo_labels.file) and not self.quotas.get(self.pseudo_labels.quota):
            raise ValueError(f"pseudo-labelled clips fill quotas.{self.pseudo_labels.quota}, which is 0")
        return self
