"""`pretrained=RUN`: starting from another run's model."""

import logging
from collections.abc import Sequence
from pathlib import Path

from mtl_sed.data.corpus import Corpus
from mtl_sed.data.exposure import Exposure
from mtl_sed.detector import Detector
from mtl_sed.errors import UserError, some
from mtl_sed.labels import Clip
from mtl_sed.nn.network import Network
from mtl_sed.nn.transfer import transfer
from mtl_sed.workflows.config import RunConfig
from mtl_sed.workflows.identity import flattened
from mtl_sed.workflows.run_folder import RunFolder

log = logging.getLogger(__name__)

FREE_TO_CHANGE = {"conv_dropout", "head_dropout", "norm_momentum"}


def earlier_run(config: RunConfig) -> RunFolder | None:
    path = Path(config.pretrained or "").expanduser()
    return RunFolder(path) if config.pretrained and path.is_dir() else None


def exposures(run: RunFolder | None) -> tuple[Exposure, Exposure]:
    """What it has trained on, and what it has validated on. A `model/` folder alone has no record of them."""
    if not (run and run.record.exists()):
        return Exposure(), Exposure()
    if (record := run.read_record())["format_version"] > 1:
        return Exposure.load(run.trained_on), Exposure.load(run.validated_on)
    trained = frozenset(record["data"]["training_recordings"])
    validated = frozenset(run.validation.load()[1].recordings.values() if run.validation.exists() else ())
    return Exposure(trained, trained), Exposure(validated, validated)


def leaks(run: RunFolder, corpus: Corpus, validated: Sequence[Clip], tested: Sequence[Clip]) -> str:
    """In words, the held-out clips' recordings that the run has met. Validating twice on the same ones is no leak."""
    training, validation = exposures(run)
    if corpus.own_files and training.names and not training.heard.sketches:
        log.info("%s keeps no record of how its audio sounds, so only the recordings' names are compared.", run.path)
    if seen := training.among([*validated, *tested], corpus.own_files):
        return f"was trained on {some(sorted(seen))}"
    seen = validation.among(tested, corpus.own_files)
    return f"was tuned on {some(sorted(seen))}" if seen else ""


def require_no_leaks(run: RunFolder, corpus: Corpus) -> None:
    validated = [clip for side, source in corpus.sources() if side == "validation" for clip in source.clips]
    if not (problem := leaks(run, corpus, validated, corpus.test.clips)):
        return
    remedy = "Hold out other recordings"
    if run.split.exists() and run.read_config()["pretrained"]:
        remedy += ", or give as dataset.split the split.tsv of the earlier run that used this audio"
    elif run.split.exists():
        remedy += f", or keep its split with dataset.split={run.split}"
    if not run.trained_on.exists() or not corpus.own_files:
        remedy += f". If they are other audio under the same names, give pretrained={run.model}"
    raise UserError(f"pretrained={run.path} {problem}, which this run validates or tests on. {remedy}")


def start_from(run: RunFolder, network: Network) -> None:
    trained = Detector.load(run.path).network
    theirs, ours = (
        flattened(net.settings.model_dump(mode="json", exclude=FREE_TO_CHANGE)) for net in (trained, network)
    )
    if differing := [f"model.{key}={value}".replace(" ", "") for key, value in theirs.items() if ours[key] != value]:
        raise UserError(f"pretrained={run.path} needs the model= that it was trained with, which has {some(differing)}")
    new = transfer(trained, network)
    log.info("Starting from %s. New classes: %s.", run.path, some(new) or "none")
