"""The settings by which one network is trained."""

import re
from collections.abc import Mapping
from typing import Annotated, Any, Self

from pydantic import Field, NonNegativeInt, model_validator
from torch import nn

from mtl_sed.core.errors import UserError, nearest, some
from mtl_sed.core.parts import Parts, unless_empty
from mtl_sed.core.settings import AbsolutePath, Settings
from mtl_sed.core.tasks import BUILT_IN_TASKS
from mtl_sed.data.augment.chain import AugmentSettings
from mtl_sed.data.sampler import Sampling
from mtl_sed.nn.encoder_settings import OptionalEncoder
from mtl_sed.nn.network import NetworkSettings
from mtl_sed.planning.plan import with_values
from mtl_sed.scoring.selection import TASK_OF_METRIC, SelectionSettings
from mtl_sed.scoring.tuning import TuningSettings
from mtl_sed.training.objective import LossSettings
from mtl_sed.training.optimizer import OptimizerSettings
from mtl_sed.training.teacher import TeacherSettings
from mtl_sed.training.trainer_settings import TrainerSettings
from mtl_sed.training.weighting import Weighting

MAIN_TASKS = ("events", "tags", "scene")
TAKEN_NAMES = (
    "total",
    "frame",
    "segment",
    "intersection",
    "collar",
    "tag",
    "tuned_frame",
    "event",
)  # names that losses and metrics already use


class Learning(Settings):
    seed: NonNegativeInt
    tasks: Annotated[tuple[str, ...], Field(min_length=1)]
    model: NetworkSettings
    encoder: OptionalEncoder
    loss: LossSettings
    augment: AugmentSettings = AugmentSettings()
    optimizer: OptimizerSettings
    teacher: TeacherSettings | None
    selection: SelectionSettings
    post_processing: TuningSettings


class SystemSettings(Learning):
    """What the LightningModule needs, and what its checkpoints hold."""

    weighting: Weighting

    @property
    def task_weights(self) -> dict[str, float]:
        return self.weighting.task_weights(self.tasks)


class Recipe(Learning, Sampling):
    """The settings of one stage of training. A two-stage run has two recipes."""

    task: Parts  # the classes of a user's own tasks, by their names in `tasks`
    pretrained: str | None
    start_at_priors: bool = unless_empty(bool)  # each frame output starts at how often its class is active
    trainer: TrainerSettings
    callbacks: Parts

    @model_validator(mode="after")
    def _check_tasks(self) -> Self:
        main, *auxiliary = self.tasks
        if self.model.encoder:
            raise ValueError("model.encoder follows from encoder; write encoder=NAME")
        for name in self.task:
            is_taken = name in (*BUILT_IN_TASKS, *TAKEN_NAMES) or hasattr(nn.ModuleDict(), name)
            if is_taken or not re.fullmatch(r"[A-Za-z]\w*", name):
                rule = "one word, which neither the package nor torch.nn.Module uses"
                raise ValueError(f"task.{name} needs another name: {rule}")
        for name in self.tasks:
            if name not in (known := [*BUILT_IN_TASKS, *self.task]):
                hint = f"perhaps you meant {meant}" if (meant := nearest(name, known)) else f"choose from {some(known)}"
                raise ValueError(f"there is no task {name}; {hint}, or name its class with +task.{name}._target_=...")
        if len(set(self.tasks)) < len(self.tasks) or main not in MAIN_TASKS or {"events", "tags"} & {*auxiliary}:
            raise ValueError("tasks must be one of events, tags and scene, followed by auxiliary tasks, each once")
        if "boundaries" in auxiliary and main != "events":
            raise ValueError(f"the boundaries task needs events as the main task, not {main}")
        if clashing := [name for name in self.loss.terms if name in (*self.tasks, "total")]:
            raise ValueError(f"loss.terms.{clashing[0]} needs another name, since a task or the total has that one")
        if (scored := TASK_OF_METRIC[self.selection.metric]) != main:
            raise ValueError(f"selection.metric={self.selection.metric} scores {scored}, and the main task is {main}")
        return self


class WeightedRecipe(Recipe, SystemSettings):
    """All the settings that are needed to build a `MultiTaskSystem`."""

    cache_dir: AbsolutePath
    planned: tuple[str, ...] = unless_empty(tuple)  # the dotted keys of `auto` settings that await the data's plan

    def following(self, plan: Mapping[str, Any]) -> Self:
        """Return the recipe with the plan's values in place of the settings that are `auto`."""
        if not self.planned:
            return self
        if lacking := [key for key in self.planned if key not in plan]:
            raise UserError(f"this data module has no plan for {some(lacking)}; make it from the same config")
        settings = self.model_dump(mode="json", exclude={"planned"})
        return self.parse(with_values(settings, {key: plan[key] for key in self.planned}))
