"""Stage 1 of a two-stage run: a tagger that is trained once for its data and settings, and its pseudo-labels."""

import hashlib
import json
import logging
from pathlib import Path

import numpy as np
from filelock import FileLock, Timeout

from mtl_sed.data.corpus import Corpus, labels_digest
from mtl_sed.detector import Detector
from mtl_sed.errors import UserError
from mtl_sed.files import fingerprint
from mtl_sed.tables import write_table
from mtl_sed.workflows.assemble import clips_for
from mtl_sed.workflows.config import PseudoLabelSettings, Recipe, RunConfig
from mtl_sed.workflows.fit import choose_device
from mtl_sed.workflows.results import predict
from mtl_sed.workflows.run_folder import RunFolder, identity
from mtl_sed.workflows.stage import run_stage

log = logging.getLogger(__name__)


def stage1_pseudo_labels(config: RunConfig, recipe: Recipe, corpus: Corpus) -> Path:
    """Jobs that need the same tagger share its folder: one trains it while the others wait."""
    usable = corpus.without_leaks()
    unlabelled = [source for source in usable.training if source.kind == "unlabelled" and source.clips]
    if not unlabelled:
        raise UserError(
            f"experiment={config.experiment} pseudo-labels unlabelled clips, and dataset={config.dataset.name} has none"
        )
    run = RunFolder(config.stage1_dir / _key(recipe, usable))
    run.path.mkdir(parents=True, exist_ok=True)
    lock = FileLock(run.path / ".stage1.lock")
    try:
        held = lock.acquire(blocking=False)
    except Timeout:
        log.info("Waiting for the job that runs stage 1 in %s", run.path)
        held = lock.acquire()
    with held:
        if run.metrics.exists():
            log.info("Stage 1 has run before, in %s", run.path)
        else:
            log.info("Stage 1, in %s", run.path)
            metrics = run_stage(_as_run(config, recipe, run.path), corpus).metrics
            log.info(
                "Stage 1 on the test set: tag_f1_macro %.4f, tag_map %.4f", metrics["tag_f1_macro"], metrics["tag_map"]
            )
        if not run.pseudo_labels.exists():
            tagger = Detector.load(run.path, choose_device(recipe.trainer))
            predictions = predict(tagger, clips_for(tagger.network, unlabelled, config.cache_dir))
            rows = []
            for clip, scores in zip(predictions.clips, predictions.clip_scores["tags"], strict=True):
                if found := np.flatnonzero(scores > tagger.post_processing.threshold).tolist():
                    labels, confidences = [tagger.classes[i] for i in found], [f"{scores[i]:.4f}" for i in found]
                    rows.append((clip, ",".join(labels), ",".join(confidences)))
            write_table(run.pseudo_labels, ("filename", "event_labels", "confidences"), rows)
    return run.pseudo_labels


def _key(recipe: Recipe, corpus: Corpus) -> str:
    clips = [clip for _, source in corpus.sources() for clip in source.clips]
    files = [clip.audio for clip in clips]
    if recipe.pretrained and Path(recipe.pretrained).is_file():
        files.append(Path(recipe.pretrained))
    content = [identity(recipe.model_dump(mode="json")), labels_digest(clips), [*map(fingerprint, files)]]
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()[:16]


def _as_run(config: RunConfig, recipe: Recipe, run_dir: Path) -> RunConfig:
    """Nothing of stage 2 is left in it, so whichever job of a sweep comes first writes the same run."""
    single_task = {"name": "convex", "alpha": 1.0, "auxiliary_shares": {}}
    return config.model_copy(
        update=dict(recipe)
        | {
            "experiment": "tagger",
            "alpha": 1.0,
            "weighting": config.weighting.model_copy(update=single_task),
            "grouping": {},
            "stage1": None,
            "pseudo_labels": PseudoLabelSettings(file=None, quota="unlabelled"),
            "run_dir": run_dir,
        }
    )
