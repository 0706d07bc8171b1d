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
import torch
from filelock import FileLock, Timeout

from mtl_sed import ranks
from mtl_sed.data.corpus import Corpus, Source, labels_digest
from mtl_sed.data.inventory import Inventory
from mtl_sed.detector import Detector
from mtl_sed.files import fingerprint
from mtl_sed.tables import write_table
from mtl_sed.training.curves import Listener
from mtl_sed.weighting import Weighting
from mtl_sed.workflows.assemble import clips_for
from mtl_sed.workflows.config import CsvSettings, PseudoLabelSettings, Recipe, RunConfig
from mtl_sed.workflows.identity import flattened
from mtl_sed.workflows.preparation import Preparation
from mtl_sed.workflows.results import predict
from mtl_sed.workflows.run_folder import RunFolder
from mtl_sed.workflows.stage import claimed, run_stage

log = logging.getLogger(__name__)


def stage1_pseudo_labels(prepared: Preparation, listener: Listener) -> Path:
    """Jobs that need the same tagger share its folder: one trains it while the others wait."""
    config, usable = prepared.config, prepared.corpus.without_leaks()
    assert config.stage1 is not None
    unlabelled = [source for source in usable.training if source.kind == "unlabelled" and source.clips]
    tagger = Preparation.of(_as_run(config, config.stage1), prepared.corpus)
    run = RunFolder(ranks.on_first(partial(_folder, tagger, config.stage1, unlabelled)))
    tagger = replace(tagger, config=tagger.config.model_copy(update={"run_dir": run.path}))
    with ExitStack() as held:
        ranks.on_first(lambda: _await_turn(run, held))
        if ranks.on_first(run.metrics.exists):
            log.info("Stage 1 has run before, in %s", run.path)
        else:
            log.info("Stage 1, in %s", run.path)
            with claimed(tagger):
                if results := run_stage(tagger, listener):
                    scores = ", ".join(f"{key} {results.metrics[key]:.4f}" for key in ("tag_f1_macro", "tag_map"))
                    log.info("Stage 1 on the test set: %s", scores)
        ranks.on_first(lambda: _label(run, tagger.device, unlabelled, config.cache_dir))
    return run.pseudo_labels


def _await_turn(run: RunFolder, held: ExitStack) -> None:
    run.path.mkdir(parents=True, exist_ok=True)
    lock = FileLock(run.path / ".stage1.lock")
    try:
        held.enter_context(lock.acquire(blocking=False))
    except Timeout:
        log.info("Waiting for the job that runs stage 1 in %s", run.path)
        held.enter_context(lock.acquire())


def _label(run: RunFolder, device: torch.device, unlabelled: Sequence[Source], cache_dir: Path) -> None:
    if run.pseudo_labels.exists():
        return
    tagger = Detector.load(run.path, device)
    predictions = predict(tagger, clips_for(tagger.network, unlabelled, cache_dir))
    rows = []
    for clip, scores in zip(predictions.clips, predictions.clip_scores["tags"], strict=True):
        if found := np.flatnonzero(scores > tagger.post_processing.threshold).tolist():
            labels, confidences = [tagger.classes[i] for i in found], [f"{scores[i]:.4f}" for i in found]
            rows.append((clip, ",".join(labels), ",".join(confidences)))
    write_table(run.pseudo_labels, ("filename", "event_labels", "confidences"), rows)


def _folder(tagger: Preparation, recipe: Recipe, unlabelled: Sequence[Source]) -> Path:
    """Named by the tagger's identity, its data and the clips that it labels, unless a run of format 1 is there."""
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
    """Nothing of stage 2 is left in it, so whichever job of a sweep comes first writes the same run."""
    return config.model_copy(
        update=dict(recipe)
        | {
            "experiment": "tagger",
            "alpha": 1.0,
            "weighting": Weighting(name="convex", alpha=1.0),
            "grouping": {},
            "stage1": None,
            "logger": CsvSettings(),
            "pseudo_labels": PseudoLabelSettings(file=None, quota="unlabelled"),
            "run_dir": config.stage1_dir,  # until its own folder is known
        }
    )
