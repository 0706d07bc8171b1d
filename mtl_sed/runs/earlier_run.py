"""The recordings that another run trained or validated on, which no later run or evaluation may be scored on."""

import logging
from collections.abc import Iterable, Sequence

from mtl_sed.core.errors import UserError, some
from mtl_sed.core.labels import Clip
from mtl_sed.datasets.copies.exposure import Exposure
from mtl_sed.datasets.corpus import Corpus
from mtl_sed.runs.config import RunConfig
from mtl_sed.runs.folder import RunFolder
from mtl_sed.training.initial import pretrained_folder

log = logging.getLogger(__name__)


def earlier_runs(config: RunConfig) -> dict[str, RunFolder]:
    """Return the runs that this run starts from or learns from, keyed by the setting that names each."""
    paths = {"pretrained": pretrained_folder(config), "distil_from": config.distil_from}
    return {key: RunFolder(path) for key, path in paths.items() if path}


def joint_exposures(runs: Iterable[RunFolder]) -> tuple[Exposure, Exposure]:
    """Return the recordings that any of the runs trained on, and those that any validated on."""
    training, validation = Exposure(), Exposure()
    for trained, validated in map(exposures, runs):
        training, validation = training | trained, validation | validated
    return training, validation


def exposures(run: RunFolder) -> tuple[Exposure, Exposure]:
    """Return the recordings that a run trained on and validated on. Both are empty for a bare `model/` folder."""
    if not run.record.exists():
        return Exposure(), Exposure()
    if (record := run.read_record())["format_version"] > 1:
        return Exposure.load(run.trained_on), Exposure.load(run.validated_on)
    trained = frozenset(record["data"]["training_recordings"])
    validated = frozenset(run.validation.load().reference.recordings.values() if run.validation.exists() else ())
    return Exposure(trained, trained), Exposure(validated, validated)


def leaks(run: RunFolder, corpus: Corpus, validated: Sequence[Clip], tested: Sequence[Clip]) -> str:
    """Describe the held-out recordings that the run has used, or return "". Reusing validation clips is no leak."""
    training, validation = exposures(run)
    if corpus.own_files and training.names and not training.heard.sketches:
        log.info("%s keeps no record of how its audio sounds, so only the recordings' names are compared.", run.path)
    if seen := training.among([*validated, *tested], corpus.own_files):
        return f"was trained on {some(sorted(seen))}"
    seen = validation.among(tested, corpus.own_files)
    return f"was tuned on {some(sorted(seen))}" if seen else ""


def require_no_leaks(key: str, run: RunFolder, corpus: Corpus) -> None:
    """Raise an error if the earlier run has used this corpus's held-out audio. `key` is the setting that names it."""
    if not run.record.exists():
        log.info(
            "%s=%s is a model without its run, so its recordings cannot be kept out of the test set.", key, run.path
        )
    if not (problem := leaks(run, corpus, corpus.validated_clips, corpus.test.clips)):
        return
    remedy = "Hold out other recordings"
    if run.split.exists() and run.read_config()["pretrained"]:
        remedy += ", or give as dataset.split the split.tsv of the earlier run that used this audio"
    elif run.split.exists():
        remedy += f", or keep its split with dataset.split={run.split}"
    if not run.trained_on.exists() or not corpus.own_files:
        remedy += f". If they are other audio under the same names, give {key}={run.model}"
    raise UserError(f"{key}={run.path} {problem}, which this run validates or tests on. {remedy}")
