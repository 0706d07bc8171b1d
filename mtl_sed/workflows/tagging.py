"""Stage 1 of a two-stage run: a tagger that is trained once for its data and settings, and its pseudo-labels."""

import hashlib
import json
import logging
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path

import numpy as np
from filelock import FileLock, Timeout

from mtl_sed import ranks
from mtl_sed.data.corpus import Corpus, Source, labels_digest
from mtl_sed.detector import Detector
from mtl_sed.errors import UserError
from mtl_sed.files import fingerprint
from mtl_sed.tables import write_table
from mtl_sed.training.curves import Listener
from mtl_sed.weighting import Weighting
from mtl_sed.workflows.assemble import clips_for, with_its_front_end
from mtl_sed.workflows.config import CsvSettings, PseudoLabelSettings, Recipe, RunConfig
from mtl_sed.workflows.fit import training_device
from mtl_sed.workflows.identity import identity
from mtl_sed.workflows.results import predict
from mtl_sed.workflows.run_folder import RunFolder
from mtl_sed.workflows.stage import claimed, run_stage

log = logging.getLogger(__name__)


def stage1_pseudo_labels(config: RunConfig, recipe: Recipe, corpus: Corpus, listener: Listener) -> Path:
    """Jobs that need the same tagger share its folder: one trains it while the others wait."""
    usable = corpus.without_leaks()
    unlabelled = [source for source in usable.training if source.kind == "unlabelled" and source.clips]
    if not unlabelled:
        raise UserError(
            f"experiment={config.experiment} pseudo-labels unlabelled clips, and dataset={config.dataset.name} has none"
        )
    run = RunFolder(config.stage1_dir / ranks.on_first(lambda: _key(recipe, usable)))
    with ExitStack() as held:
        ranks.on_first(lambda: _await_turn(run, held))
        if ranks.on_first(run.metrics.exists):
            log.info("Stage 1 has run before, in %s", run.path)
        else:
            log.info("Stage 1, in %s", run.path)
            tagger = with_its_front_end(_as_run(config, recipe, run.path))
            with claimed(run, tagger):
                if results := run_stage(tagger, corpus, listener):
                    scores = ", ".join(f"{key} {results.metrics[key]:.4f}" for key in ("tag_f1_macro", "tag_map"))
                    log.info("Stage 1 on the test set: %s", scores)
        ranks.on_first(lambda: _label(run, recipe, unlabelled, config.cache_dir))
    return run.pseudo_labels


def _await_turn(run: RunFolder, held: ExitStack) -> None:
    run.path.mkdir(parents=True, exist_ok=True)
    lock = FileLock(run.path / ".stage1.lock")
    try:
        held.enter_context(lock.acquire(blocking=False))
    except Timeout:
        log.info("Waiting for the job that runs stage 1 in %s", run.path)
        held.enter_context(lock.acquire())


def _label(run: RunFolder, recipe: Recipe, unlabelled: Sequence[Source], cache_dir: Path) -> None:
    if run.pseudo_labels.exists():
        return
    tagger = Detector.load(run.path, training_device(recipe.trainer))
    predictions = predict(tagger, clips_for(tagger.network, unlabelled, cache_dir))
    rows = []
    for clip, scores in zip(predictions.clips, predictions.clip_scores["tags"], strict=True):
        if found := np.flatnonzero(scores > tagger.post_processing.threshold).tolist():
            labels, confidences = [tagger.classes[i] for i in found], [f"{scores[i]:.4f}" for i in found]
            rows.append((clip, ",".join(labels), ",".join(confidences)))
    write_table(run.pseudo_labels, ("filename", "event_labels", "confidences"), rows)


def _key(recipe: Recipe, corpus: Corpus) -> str:
    clips = [clip for _, source in corpus.sources() for clip in source.clips]
    files = [clip.audio for clip in clips]
    if recipe.pretrained and Path(recipe.pretrained).is_file():
        files.append(Path(recipe.pretrained))
    content = [identity(recipe.model_dump(mode="json")), labels_digest(clips), [*map(fingerprint, files)]]
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()[:16]


def _as_run(config: RunConfig, recipe: Recipe, run_dir: Path) -> RunConfig:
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
            "run_dir": run_dir,
        }
    )
