"""Stage 1 of a two-stage run: a tagger that is trained once for its data and settings, and its pseudo-labels."""

import hashlib
import json
import logging
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
from filelock import FileLock, Timeout

from mtl_sed.core.parts import modules_of
from mtl_sed.datasets.corpus import Corpus, Source, labels_digest
from mtl_sed.datasets.inventory import Inventory
from mtl_sed.detection.detector import Detector
from mtl_sed.distributed import ranks
from mtl_sed.io.files import fingerprint
from mtl_sed.io.tables import write_table
from mtl_sed.reporting.results import clips_for, predict
from mtl_sed.runs.config import CsvSettings, PseudoLabelSettings, RunConfig
from mtl_sed.runs.folder import RunFolder
from mtl_sed.runs.identity import flattened
from mtl_sed.runs.preparation import Preparation
from mtl_sed.training.recipe import Recipe
from mtl_sed.training.weighting import Weighting

log = logging.getLogger(__name__)


def prepare(prepared: Preparation) -> tuple[Preparation, list[Source]]:
    """Return the tagger's prepared run, and the sources that it is to label."""
    config, usable = prepared.config, prepared.corpus.without_leaks()
    assert config.stage1 is not None
    unlabelled = [source for source in usable.training if source.kind == "unlabelled" and source.clips]
    tagger = Preparation.of(_as_run(config, config.stage1), prepared.corpus)
    folder = ranks.on_first(partial(_folder, tagger, config.stage1, unlabelled))
    return replace(tagger, config=tagger.config.model_copy(update={"run_dir": folder})), unlabelled


def await_turn(run: RunFolder, held: ExitStack) -> None:
    run.path.mkdir(parents=True, exist_ok=True)
    lock = FileLock(run.path / ".stage1.lock")
    try:
        held.enter_context(lock.acquire(blocking=False))
    except Timeout:
        log.info("Waiting for the job that runs stage 1 in %s", run.path)
        held.enter_context(lock.acquire())


def label(prepared: Preparation, unlabelled: Sequence[Source]) -> None:
    """Write the finished tagger's pseudo-labels for the `unlabelled` clips to its folder, unless they are there."""
    run, config = prepared.run, prepared.config
    if run.pseudo_labels.exists():
        return
    tagger = Detector.load_single(
        run.path, prepared.device, trust=modules_of(config.model_dump(include={"model", "encoder"}))
    )
    predictions = predict(tagger, clips_for(tagger, unlabelled, config.cache_dir))
    rows = []
    for clip, scores in zip(predictions.clips, predictions.clip_scores["tags"], strict=True):
        if found := np.flatnonzero(scores > tagger.post_processing.threshold).tolist():
            labels, confidences = [tagger.classes[i] for i in found], [f"{scores[i]:.4f}" for i in found]
            rows.append((clip, ",".join(labels), ",".join(confidences)))
    write_table(run.pseudo_labels, ("filename", "event_labels", "confidences"), rows)


def _folder(tagger: Preparation, recipe: Recipe, unlabelled: Sequence[Source]) -> Path:
    """Return the tagger's folder, named by its settings, its data and the clips to label, or one from format 1."""
    config = tagger.config
    if (earlier := config.stage1_dir / _key_in_format_1(recipe, tagger.corpus.without_leaks())).exists():
        return earlier
    labelled = Inventory.of(tagger.usable, unlabelled, None, config.cache_dir)
    return config.stage1_dir / _key([tagger.key, labelled.digest])


def _key_in_format_1(recipe: Recipe, corpus: Corpus) -> str:
    clips = [clip for _, source in corpus.sources() for clip in source.clips]
    files = [clip.audio for clip in clips]
    if recipe.pretrained and Path(recipe.pretrained).is_file():
        files.append(Path(recipe.pretrained))
    return _key([flattened(recipe.model_dump(mode="json")), labels_digest(clips), [*map(fingerprint, files)]])


def _key(content: object) -> str:
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()[:16]


def _as_run(config: RunConfig, recipe: Recipe) -> RunConfig:
    """Return stage 1 as a run's config. It omits stage 2, so every job of a sweep would write the same tagger run."""
    return config.model_copy(
        update=dict(recipe)
        | {
            "experiment": "tagger",
            "alpha": 1.0,
            "weighting": Weighting(name="convex", alpha=1.0),
            "grouping": {},
            "stage1": None,
            "distil_from": None,
            "logger": CsvSettings(),
            "pseudo_labels": PseudoLabelSettings(file=None, quota="unlabelled"),
            "run_dir": config.stage1_dir,  # until its own folder is known
        }
    )
