"""The composed configuration of a run, checked before any work starts."""

from dataclasses import replace
from typing import Annotated, Any, Literal, Self

from pydantic import Field, PositiveInt, model_validator

from mtl_sed.core.parts import unless_empty
from mtl_sed.core.settings import AbsolutePath, Probability, Settings, dotted
from mtl_sed.datasets.corpus import Corpus
from mtl_sed.datasets.readers import DatasetSettings
from mtl_sed.grouping.settings import Grouping
from mtl_sed.planning.plan import AUTO, KEYS, placeholders, with_values
from mtl_sed.training.recipe import Recipe, WeightedRecipe


class PseudoLabelSettings(Settings):
    file: AbsolutePath | None  # ready-made pseudo-labels, which replace stage 1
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
    distil_from: Annotated[AbsolutePath | None, unless_empty(lambda: None)]  # a run or an ensemble
    distil_share: Probability = 0.5  # the weight of that model's scores in a target that also has a label
    trust: tuple[str, ...] = unless_empty(tuple)  # the modules whose classes the `distil_from` model may use
    logger: Annotated[CsvSettings | TensorBoardSettings | WandbSettings, Field(discriminator="name")] = CsvSettings()
    run_dir: AbsolutePath | None  # None: a folder under runs/ that is named by the settings
    sweep_dir: AbsolutePath
    stage1_dir: AbsolutePath
    jobs_per_gpu: PositiveInt = 1
    code: Annotated[dict[str, str], unless_empty(dict)]  # digests of the user's classes, which the run fills in

    @model_validator(mode="before")
    @classmethod
    def _hold_places(cls, values: Any) -> Any:
        flat = dotted(values) if isinstance(values, dict) else {}
        if not (keys := [key for key in KEYS if flat.get(key) == AUTO]):
            return values
        held = placeholders({key: value for key, value in flat.items() if key not in keys})
        return with_values(values, {key: held[key] for key in keys}) | {"planned": keys}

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
        if self.distil_from and self.tasks[0] != "events":
            raise ValueError(f"distil_from needs events as the main task, not {self.tasks[0]}")
        if self.stage1 and self.stage1.tasks != ("tags",):
            raise ValueError("stage1.tasks must be [tags]")
        layouts = {(r.trainer.num_nodes, r.trainer.ranks_per_node) for r in (self, self.stage1) if r}
        if len(layouts) > 1:
            raise ValueError("both stages run on the same ranks: set only trainer.devices and trainer.num_nodes")
        if (self.stage1 or self.pseudo_labels.file) and not self.quotas.get(self.pseudo_labels.quota):
            raise ValueError(f"pseudo-labelled clips fill quotas.{self.pseudo_labels.quota}, which is 0")
        return self
