"""The settings that are `auto` follow from the training data."""

import math

from mtl_sed.core.errors import UserError
from mtl_sed.core.settings import dotted
from mtl_sed.datasets.corpus import Corpus
from mtl_sed.detection.model_files import DESCRIPTION_FILE, model_folder
from mtl_sed.io.files import read_json
from mtl_sed.nn.settings import NetworkSettings
from mtl_sed.planning.choices import Choice, values_of
from mtl_sed.planning.learning import Run
from mtl_sed.planning.measures import Measures
from mtl_sed.planning.plan import FEATURES, planned
from mtl_sed.runs.config import RunConfig
from mtl_sed.training.initial import pretrained_folder
from mtl_sed.training.trainer_settings import seconds_in

HEADING = (
    "# @package _global_\n"
    "# To use this plan, edited or not, add to a command: --config-dir <the run's folder> plan=saved\n"
)
BATCHES_A_SECOND = 8  # as on two CPU cores. A fixed number gives a timed run the same plan on any machine.


def make_plan(config: RunConfig, corpus: Corpus) -> dict[str, Choice]:
    given = {key: value for key, value in dotted(config.model_dump(mode="json")).items() if key not in config.planned}
    kept = _of_pretrained(config)
    plan = planned(Measures.of(corpus), given | values_of(kept), run_of(config))
    return {key: choice for key, choice in (kept | plan).items() if key in config.planned}


def _of_pretrained(config: RunConfig) -> dict[str, Choice]:
    """Return the planned settings that a pretrained model fixes, since its weights need its own features."""
    if not (folder := pretrained_folder(config)):
        if config.pretrained and any(key.startswith(FEATURES) for key in config.planned):
            raise UserError(f"pretrained={config.pretrained} brings its own features; a plan cannot change them")
        return {}
    description = model_folder(folder) / DESCRIPTION_FILE
    model = NetworkSettings.parse(read_json(description).get("network"), description)
    theirs = dotted({"any_gain": model.any_gain, "features": model.features.model_dump()}, "model.")
    return {key: Choice(theirs[key], "That of the pretrained model") for key in config.planned if key in theirs}


def run_of(config: RunConfig) -> Run:
    trainer = config.trainer
    by_steps = (trainer.max_steps or math.inf) * trainer.accumulate_grad_batches
    batches = min(by_steps, BATCHES_A_SECOND * seconds_in(trainer.max_time))
    epochs, takes_unlabelled = trainer.max_epochs or math.inf, bool(config.quotas.get("unlabelled"))
    return Run(config.model.time_stride, batches, epochs, config.event_share, takes_unlabelled, bool(config.encoder))
