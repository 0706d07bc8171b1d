"""The composed configuration of a run, checked before any work starts."""

from dataclasses import replace
from typing import Annotated, Any, Literal, Self

from pydantic import Field, PositiveInt, model_validator

from mtl_sed.core.parts import unless_empty
from mtl_sed.core.settings import AbsolutePath, Settings
from mtl_sed.datasets.corpus import Corpus
from mtl_sed.datasets.readers import DatasetSettings
from mtl_sed.grouping.settings import Grouping
from mtl_sed.planning.measures import Measures
from mtl_sed.planning.rules import KEYS, planned
from mtl_sed.training.recipe import Recipe, WeightedRecipe

AUTO = "auto"


class PseudoLabelSettings(Settings):
    file: AbsolutePath | None  # in place of stage 1
    quota: Literal["unlabelled", "weak"]


class CsvSettings(Settings):
    name: Literal["csv"] = "csv"


class TensorBoardSettings(Settings):
    name: Literal["tensorboard"]


class WandbSettings(Settings):
    name: Literal["wandb"]
    project: str
    entity: str | None
    group: str | None
    tags: tuple[str, ...]
    mode: Literal["online", "offline", "disabled"] | None
    upload_audio: bool
    upload_model: bool


class RunConfig(WeightedRecipe, DatasetSettings):
    experiment: str
    alpha: float | None
    grouping: Grouping = Field(default_factory=dict)
    skip_sources: tuple[Literal["synthetic", "strong_real", "weak", "unlabelled"], ...]
    stage1: Recipe | None = None
    pseudo_labels: PseudoLabelSettings
    logger: Annotated[CsvSettings | TensorBoardSettings | WandbSettings, Field(discriminator="name")] = CsvSettings()
    run_dir: AbsolutePath | None  # None: a folder under runs/ that is named by the settings
    sweep_dir: AbsolutePath
    stage1_dir: AbsolutePath
    jobs_per_gpu: PositiveInt = 1
    code: Annotated[dict[str, str], unless_empty(dict)]  # digests of the user's classes, which the run fills in

    @model_validator(mode="before")
    @classmethod
    def _hold_places(cls, values: Any) -> Any:
        """Until the data have been read, a feature that is `auto` has the value that everyday sounds would get."""
        model: Any = values.get("model") if isinstance(values, dict) else None
        features = model.get("features") if isinstance(model, dict) else None
        if not isinstance(features, dict) or not (keys := [key for key in KEYS if features.get(key) == AUTO]):
            return values
        given = {key: value for key, value in features.items() if key not in keys}
        for key in (*KEYS, "bands"):
            value = given.get(key, 1)
            if not isinstance(value, int | float) or value < 0 or (value == 0 and key != "lowest_hz"):
                raise ValueError(f"model.features.{key}={value} must be a positive number, or auto")
        features = given | {key: choice.value for key, choice in planned(Measures(), given, stride=1).items()}
        dataset = values["dataset"]
        if dataset.get("clip_seconds") == AUTO:
            dataset = dataset | {"clip_seconds": features["clip_seconds"]}
        return values | {"model": model | {"features": features}, "dataset": dataset, "planned": keys}

    def read(self) -> Corpus:
        corpus = super().read()
        return replace(corpus, training=tuple(s for s in corpus.training if s.name not in self.skip_sources))

    @property
    def runs_stage1(self) -> bool:
        return self.stage1 is not None and self.pseudo_labels.file is None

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
