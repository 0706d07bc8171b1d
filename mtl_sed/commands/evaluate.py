"""`mtl-sed evaluate`: score a run again, from its saved frame scores or on a dataset's audio."""

import logging
from dataclasses import replace
from pathlib import Path
from typing import Any

from pydantic import field_validator

from mtl_sed.core.devices import choose_device
from mtl_sed.core.errors import UserError, some
from mtl_sed.core.parts import require_trusted
from mtl_sed.core.settings import AbsolutePath, Settings
from mtl_sed.core.tasks import Boundaries
from mtl_sed.datasets.corpus import Source, require_scorable
from mtl_sed.datasets.custom.labelling import TABLES, OwnTables
from mtl_sed.datasets.readers import DatasetSettings
from mtl_sed.detection.base import BaseDetector
from mtl_sed.detection.detector import Detector
from mtl_sed.io.files import require_unused
from mtl_sed.reporting.console import format_scores
from mtl_sed.reporting.results import Results, clips_for, evaluation_on
from mtl_sed.runs.earlier_run import exposures, leaks
from mtl_sed.runs.folder import RunFolder, ScoredSplit
from mtl_sed.scoring.reference import Evaluation
from mtl_sed.scoring.score_files import write_score_files
from mtl_sed.scoring.tuning import MethodChoice
from mtl_sed.training.scoring_pass import ScoringPass

log = logging.getLogger(__name__)

LABEL_TABLES = ("events", "tags", "scenes")
CUSTOM_PATHS = (*TABLES, "unlabelled")
ABOUT_OLD_LABELS = OwnTables.model_fields.keys() - {"rename", "ignore"}


class EvaluationConfig(Settings):
    run: AbsolutePath
    dataset: dict[str, Any]
    post_processing: MethodChoice | None
    device: str
    trust: tuple[str, ...]
    out: AbsolutePath | None
    export_scores: AbsolutePath | None
    cache_dir: AbsolutePath

    @field_validator("post_processing", mode="before")
    @classmethod
    def _method(cls, value: object) -> object:
        """Accept both `post_processing.method=NAME`, as in training, and `post_processing=NAME`."""
        return value["method"] if isinstance(value, dict) and value.keys() == {"method"} else value


def evaluate(config: EvaluationConfig) -> dict[str, float]:
    run = RunFolder(config.run)
    run.read_record()  # refuses a folder that is no run
    for folder in filter(None, (config.out, config.export_scores)):
        require_unused(folder)
    changes = {key: value for key, value in config.dataset.items() if value is not None}
    from_audio = changes or not run.test.exists()
    detector: BaseDetector = Detector.load(
        run.path, choose_device(config.device, "device=cpu") if from_audio else "cpu", trust=config.trust
    )
    if config.post_processing:
        detector = _retuned(detector, run, config.post_processing)
    source = None
    if from_audio:
        stored = _stored_dataset(run, changes, detector)
        require_trusted(stored, config.trust, run.config)
        dataset = DatasetSettings.parse({"dataset": _changed(stored, changes), "cache_dir": config.cache_dir})
        source = _test_source(dataset, detector, run)
        evaluation = _evaluation(detector, source, config.cache_dir)
        if config.out:
            ScoredSplit(config.out / "test").save(evaluation)
    else:
        evaluation = run.test.load()
    if config.export_scores:
        write_score_files(detector.post_processing(evaluation.predictions), config.export_scores)
        log.info("Frame scores: %s", config.export_scores)
    results = Results.of(detector, evaluation)
    if config.out:
        if config.post_processing:
            detector.save(config.out / "model")
        results.save(config.out, source)
    print(format_scores(results.card, results.metrics))
    return results.metrics


def _evaluation(detector: BaseDetector, source: Source, cache_dir: Path) -> Evaluation:
    predictions, reference, _ = evaluation_on(detector, source, detector.features.clip_seconds, cache_dir)
    if not reference.scenes:
        tasks = {task: classes for task, classes in predictions.classes.items() if task != "scene"}
        predictions = replace(predictions, classes=tasks)
    return Evaluation(predictions, reference, _boundary_scores(detector, source, cache_dir))


def _boundary_scores(detector: BaseDetector, source: Source, cache_dir: Path) -> dict[str, float]:
    """Score the boundaries task clip by clip, as training does. An ensemble gets no such scores."""
    if not (isinstance(detector, Detector) and "boundaries" in detector.tasks):
        return {}
    clips = clips_for(detector, [source], cache_dir, {"boundaries": Boundaries(detector.classes)})
    return ScoringPass(detector.network, clips, [detector.main_task], ["boundaries"]).over_all_clips().task_scores()


def _retuned(detector: BaseDetector, run: RunFolder, method: MethodChoice) -> BaseDetector:
    """Tune post-processing again on the run's saved validation scores, whichever data are scored afterwards."""
    if "events" not in detector.tasks:
        raise UserError(f"post_processing is for events, and this model's task is {detector.main_task}")
    silences = detector.post_processing.silence_absent
    post_processing = run.tuned_on(run.validation.load(), method=method, silence_absent=silences)
    log.info("Post-processing: %s, tuned on validation.", post_processing.method)
    return detector.with_post_processing(post_processing)


def _stored_dataset(run: RunFolder, changes: dict[str, Any], detector: BaseDetector) -> dict[str, Any]:
    """Return the run's dataset settings, or blank custom ones if the user gives labels or asks for `custom`."""
    stored = run.read_config()["dataset"]
    name = changes.get("name", "custom" if changes.keys() & LABEL_TABLES else stored["name"])
    if name == stored["name"]:
        return stored
    if name != "custom":
        raise UserError(
            f"this run was trained on dataset={stored['name']}; it can be scored on that, or on dataset=custom"
        )
    if "root" not in changes:
        raise UserError("dataset=custom needs the folder of its audio: add dataset.root=DIR")
    return dict.fromkeys(CUSTOM_PATHS) | {
        "name": name,
        "root": changes["root"],
        "clip_seconds": detector.features.clip_seconds,
    }


def _changed(stored: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
    """Apply the user's changes to the stored dataset settings.

    A custom dataset's tables move with its root if they were inside it. New labels drop the settings that describe the
    old ones, except `rename` and `ignore`.
    """
    if stored["name"] != "custom":
        return stored | changes
    if changes.keys() & LABEL_TABLES:
        kept = {key: value for key, value in stored.items() if key not in ABOUT_OLD_LABELS}
        return kept | dict.fromkeys(CUSTOM_PATHS) | {"unlisted": "unknown", "tags_hold_throughout": False} | changes
    paths = {
        key: Path(stored[key]) for key in (*CUSTOM_PATHS, "rename", "labelled") if isinstance(stored.get(key), str)
    }
    old, new = stored["root"], str(changes.get("root", stored["root"]))
    return stored | {key: new / p.relative_to(old) for key, p in paths.items() if p.is_relative_to(old)} | changes


def _test_source(config: DatasetSettings, detector: BaseDetector, run: RunFolder) -> Source:
    training, validation = exposures(run)
    corpus = config.dataset.read_for_scoring(detector.main_task, training | validation, config.cache_dir)
    labelled = {"events": corpus.event_classes, "tags": corpus.event_classes, "scene": corpus.scene_classes}
    for task, classes in detector.classes_by_task.items():
        labels = labelled.get(task, ())
        if unknown := [label for label in labels if label not in classes]:
            raise UserError(f"this dataset has labels that the model does not know: {some(unknown)}")
    source = corpus.in_clips(detector.features.clip_seconds).test
    require_scorable(source, "test")
    if problem := leaks(run, corpus, [], source.clips):
        raise UserError(f"this run {problem}, which the test set holds; leave those recordings out of it")
    return source
