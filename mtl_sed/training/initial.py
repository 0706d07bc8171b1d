"""The network that training starts from: a new one, CNN14's published weights, or another run's model."""

import logging
import math
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch

from mtl_sed.core.errors import UserError, some
from mtl_sed.core.parts import modules_of
from mtl_sed.core.settings import dotted
from mtl_sed.data.cache import band_statistics
from mtl_sed.detection.detector import Detector
from mtl_sed.nn.encoder_settings import EncoderSpec
from mtl_sed.nn.network import Network, NetworkSettings
from mtl_sed.nn.pretrained import Cnn14Weights
from mtl_sed.nn.transfer import transfer
from mtl_sed.training.recipe import WeightedRecipe

if TYPE_CHECKING:
    from mtl_sed.data.module import CorpusDataModule

log = logging.getLogger(__name__)

FREE_TO_CHANGE = {"conv_dropout", "head_dropout", "norm_momentum", "encoder"}
PRIOR_BATCHES = 50
STANDARDISING_CLIPS = 128


def pretrained_folder(recipe: WeightedRecipe) -> Path | None:
    """Return the folder of the run or model that `pretrained` names, or None if it does not name a folder."""
    path = Path(recipe.pretrained or "").expanduser()
    return path if recipe.pretrained and path.is_dir() else None


def with_its_front_end(recipe: WeightedRecipe) -> NetworkSettings:
    """Return the model's settings, with the features that any published pretrained weights were trained on."""
    if not recipe.pretrained or pretrained_folder(recipe):
        return recipe.model
    features = Cnn14Weights.get(recipe.pretrained, recipe.cache_dir).front_end(recipe.model.features)
    return recipe.model.model_copy(update={"features": features})


def initial_network(recipe: WeightedRecipe, data: "CorpusDataModule") -> Network:
    model = recipe.model if recipe.model.features == data.features else with_its_front_end(recipe)
    if lacking := [name for name in recipe.task_weights if name not in data.tasks]:
        raise UserError(f"this data module has no targets for {some(lacking)}; make it from the same config")
    if recipe.encoder:
        if not (data.encoder and data.encoder.spec.answers(recipe.encoder)):
            raise UserError("this data module was made without this encoder; make it from the same config")
        spec = data.encoder.spec.model_copy(update={"width": recipe.encoder.width})
        model = model.model_copy(update={"encoder": spec})
    torch.manual_seed(recipe.seed)
    network = Network(model, {name: data.tasks[name].spec for name in recipe.task_weights})
    data.require_fit_for(network)
    if network.joining and data.encoder:
        network.joining.learning.load_state_dict(data.encoder.learning_weights)
    if folder := pretrained_folder(recipe):  # That model brings its own input statistics.
        _start_from(folder, network)
        return network
    if recipe.pretrained:
        Cnn14Weights.get(recipe.pretrained, recipe.cache_dir).load_into(network)
    mean, deviation = band_statistics(data.training.entries)
    network.scaling.mean.copy_(torch.from_numpy(mean))
    network.scaling.deviation.copy_(torch.from_numpy(deviation))
    if network.joining:
        sample = data.training[range(0, len(data.training), math.ceil(len(data.training) / STANDARDISING_CLIPS))]
        assert sample.encoded is not None
        network.joining.eval().standardise_by(sample.encoded, sample.audible)
        network.joining.train()
    if recipe.start_at_priors:
        _start_at_priors(network, data)
    return network


@torch.no_grad()
def _start_at_priors(network: Network, data: "CorpusDataModule") -> None:
    """Set each class's bias to how often it is active. From 0.5, a short run is spent on learning that it is rare."""
    sampler, batches = data.sampler(), list[list[int]]()
    while len(batches) < PRIOR_BATCHES:
        batches += islice(sampler.batches(), PRIOR_BATCHES - len(batches))
        sampler.set_epoch(sampler.epoch + 1)
    names = [name for name, task in network.tasks.items() if task.has_frames and not task.is_exclusive]
    active, known = dict.fromkeys(names, torch.zeros(())), dict.fromkeys(names, torch.zeros(()))
    for batch in map(data.training.__getitem__, batches):
        for name in names:
            counted = batch.targets[name].frames_known & batch.audible[..., None]
            active[name] = active[name] + (batch.targets[name].frames * counted).sum((0, 1))
            known[name] = known[name] + counted.sum((0, 1))
    for name in names:
        classifier: Any = network.branches[name].get_submodule("head")
        classifier.class_layers()[0].bias.copy_(((active[name] + 1) / (known[name] + 2)).logit())


def _start_from(folder: Path, network: Network) -> None:
    trained = Detector.load_single(folder, trust=modules_of(network.settings.model_dump())).network
    theirs, ours = (dotted(net.settings.model_dump(mode="json", exclude=FREE_TO_CHANGE)) for net in (trained, network))
    differing = [key for key in theirs | ours if theirs.get(key) != ours.get(key)]
    if settings := some(f"model.{key}={theirs.get(key)}".replace(" ", "") for key in differing):
        raise UserError(f"pretrained={folder} needs the model= that it was trained with, which has {settings}")
    _require_its_encoder(folder, trained.settings.encoder, network.settings.encoder)
    new = transfer(trained, network)
    log.info("Starting from %s. New classes: %s.", folder, some(new) or "none")


def _require_its_encoder(folder: Path, trained: EncoderSpec | None, asked: EncoderSpec | None) -> None:
    """Raise an error unless the encoders match. The folder may have moved, and a frozen encoder may be fine-tuned."""
    free = {"name"} if trained and trained.fine_tune else {"name", "fine_tune"}
    if (trained and trained.model_dump(exclude=free)) == (asked and asked.model_dump(exclude=free)):
        return
    words = "encoder=null"
    if trained:
        options = trained.model_dump(mode="json", include={"revision", "layers", "fine_tune", "width"})
        words = f"{trained.name or (trained.own and trained.own.target)}, with "
        words += some(f"encoder.{key}={value}".replace(" ", "") for key, value in options.items())
    raise UserError(f"pretrained={folder} needs the encoder that it was trained with: {words}")
