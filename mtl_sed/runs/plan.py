"""`plan=auto`: the settings under `model.features` that are `auto` follow from the training data."""

from collections.abc import Mapping

from mtl_sed.core.errors import UserError
from mtl_sed.core.features import FeatureSettings
from mtl_sed.datasets.corpus import Corpus
from mtl_sed.detection.detector import DESCRIPTION_FILE, model_folder
from mtl_sed.io.files import read_json
from mtl_sed.planning.measures import Measures
from mtl_sed.planning.rules import Choice, planned
from mtl_sed.runs.config import RunConfig
from mtl_sed.training.initial import pretrained_folder

HEADING = (
    "# @package _global_\n"
    "# To use this plan, edited or not, add to a command: --config-dir <the run's folder> plan=saved\n"
)


def make_plan(config: RunConfig, corpus: Corpus) -> dict[str, Choice]:
    if folder := pretrained_folder(config):
        description = model_folder(folder) / DESCRIPTION_FILE
        features = FeatureSettings.parse(read_json(description).get("network", {}).get("features"), description)
        return {key: Choice(getattr(features, key), "That of the pretrained model") for key in config.planned}
    if config.pretrained:
        raise UserError(f"pretrained={config.pretrained} brings its own features; a plan cannot change them")
    given = config.model.features.model_dump(exclude=set(config.planned))
    return planned(Measures.of(corpus), given, config.model.time_stride)


def following(plan: Mapping[str, Choice], config: RunConfig) -> RunConfig:
    settings = config.model_dump(mode="json", exclude={"planned"})
    settings["model"]["features"] |= {key: choice.value for key, choice in plan.items()}
    if "clip_seconds" in plan and "clip_seconds" in settings["dataset"]:
        settings["dataset"]["clip_seconds"] = plan["clip_seconds"].value
    return RunConfig.parse(settings)
