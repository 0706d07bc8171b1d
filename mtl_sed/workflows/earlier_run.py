"""`pretrained=RUN`: starting from another run's model."""

import logging
from collections.abc import Iterable
from pathlib import Path

from mtl_sed.data.corpus import Corpus
from mtl_sed.data.heard import Heard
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


def learnt_recordings(run: RunFolder | None) -> set[str]:
    """A `model/` folder alone has no record of them."""
    return set(run.read_record()["data"]["training_recordings"]) if run and run.record.exists() else set()


def learnt_audio(run: RunFolder | None) -> Heard:
    return Heard.load(run.trained_on) if run else Heard({})


def trained_on(run: RunFolder, corpus: Corpus, clips: Iterable[Clip]) -> list[str]:
    """The recordings of those `clips` that the run has learnt from, under the same name or as a copy."""
    names = learnt_recordings(run)
    copied = corpus.own_files.recognised_by(learnt_audio(run)) if corpus.own_files else set()
    return sorted({clip.recording for clip in clips if clip.recording in names or clip.audio in copied})


def require_unheard(run: RunFolder, corpus: Corpus) -> None:
    held_out = (clip for side, source in corpus.sources() if side != "training" for clip in source.clips)
    if seen := trained_on(run, corpus, held_out):
        remedy = f"Keep its split with dataset.split={run.split}" if run.split.exists() else "Hold out others"
        raise UserError(
            f"pretrained={run.path} was trained on recordings that this run validates or tests on: {some(seen)}. "
            f"{remedy}. If they are other audio under the same names, give pretrained={run.model}"
        )


def start_from(run: RunFolder, network: Network) -> None:
    trained = Detector.load(run.path).network
    theirs, ours = (
        flattened(net.settings.model_dump(mode="json", exclude=FREE_TO_CHANGE)) for net in (trained, network)
    )
    if differing := [f"model.{key}={value}".replace(" ", "") for key, value in theirs.items() if ours[key] != value]:
        raise UserError(f"pretrained={run.path} needs the model= that it was trained with, which has {some(differing)}")
    new = transfer(trained, network)
    log.info("Starting from %s. New classes: %s.", run.path, some(new) or "none")
