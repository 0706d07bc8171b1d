"""`mtl-sed inspect`: a run's mistakes as one page."""

import logging
from collections.abc import Collection
from pathlib import Path

from mtl_sed.commands.destinations import require_writable
from mtl_sed.commands.stored_data import dataset_of
from mtl_sed.core.devices import choose_device
from mtl_sed.core.errors import UserError
from mtl_sed.detection.detector import Detector
from mtl_sed.inspection.page import SURVEYED_CLIPS, inspection_page
from mtl_sed.io.files import write_text
from mtl_sed.runs.folder import RunFolder

log = logging.getLogger(__name__)


def inspect(
    path: Path, out: Path, side: str, clips: int | None, device: str, overwrite: bool, trust: Collection[str]
) -> None:
    require_writable([out], overwrite)
    run = RunFolder(path)
    run.read_record()  # refuses a folder that is no run
    if not (scored := getattr(run, side)).exists():
        raise UserError(f"{path} has not finished, or has lost its scores; repeat its training command")
    if "events" not in (evaluation := scored.load()).predictions.classes:
        raise UserError(f"inspect shows the mistakes in events, and {path} detects none")
    detector = Detector.load(path, choose_device(device, "--device cpu"), trust=trust)
    dataset, corpus = dataset_of(run, trust), None
    try:
        corpus = dataset.read()
    except (UserError, OSError) as error:
        log.warning("The page has no spectrograms and no audio, since the run's dataset cannot be read: %s", error)
    most_clips = SURVEYED_CLIPS if clips is None else clips
    write_text(out, inspection_page(path.resolve().name, side, detector, evaluation, corpus, most_clips=most_clips))
    print(f"Written to {out}")
