"""Reading the finished runs under some folders, as the rows of a report."""

import json
import logging
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

from mtl_sed.core.errors import UserError, some
from mtl_sed.core.labels import LABEL_KINDS
from mtl_sed.io.files import read_json
from mtl_sed.reporting.bootstrap import Scored
from mtl_sed.reporting.pooling import UNUSED, Row, Run, gather
from mtl_sed.runs.folder import EARLIER, RunFolder
from mtl_sed.runs.identity import ABOUT_DATA, flattened, is_under, unused_settings, used_settings
from mtl_sed.scoring.counts import Counts
from mtl_sed.scoring.postprocessing import PostProcessing

log = logging.getLogger(__name__)


def read_rows(sweeps: Sequence[Path], baselines: Sequence[Path] = ()) -> list[Row]:
    """Read the finished runs as rows. A baseline never shares a row with another run, whatever their settings."""
    found = {folder: _run_folders(folder) for folder in (*sweeps, *baselines)}
    if empty := [folder for folder, paths in found.items() if not paths]:
        raise UserError(f"there are no runs in {some(empty)}")
    folders = [RunFolder(path) for path in sorted(set().union(*found.values()))]
    if unfinished := [folder.path for folder in folders if not folder.metrics.exists()]:
        log.warning("Left out, since they have not finished: %s", some(unfinished))
    runs = _runs([folder for folder in folders if folder.metrics.exists()])
    of_baselines = {path for folder in baselines for path in found[folder]}
    named = gather(_distinct([run for run in runs if run.path in of_baselines]))
    others = gather(_distinct([run for run in runs if run.path not in of_baselines]))
    if not runs:
        raise UserError("no run has finished")
    if baselines and not (named and others):
        raise UserError(f"--baseline needs a finished run {'outside' if named else 'in'} {some(baselines)}")
    return [*(replace(row, is_baseline=True) for row in named), *others]


def _run_folders(sweep: Path) -> set[Path]:
    """Find the run folders. Results under a run's `earlier/` are left out, unless the user names that folder."""
    runs = {record.parent.resolve() for record in sweep.rglob("run.json")}
    return {run for run in runs if not (run.parent.name == EARLIER and run.parents[1] in runs)}


def _runs(folders: Sequence[RunFolder]) -> list[Run]:
    records = [folder.read_record()["data"] for folder in folders]
    data = _refined([(record["labels_sha256"], record.get("sha256")) for record in records])
    tests = _refined([(f.test.digest(), r.get("test_audio_sha256")) for f, r in zip(folders, records, strict=True)])
    runs = list(map(_read, folders, data, tests))
    # Runs on the same data all take the first one's data settings, so that different paths do not split a row.
    words: dict[str, dict[str, object]] = {}
    for index, (run, record) in enumerate(zip(runs, records, strict=True)):
        if digest := record.get("sha256"):
            about_data = {key: value for key, value in run.settings.items() if is_under(key, *ABOUT_DATA)}
            others = {key: value for key, value in run.settings.items() if key not in about_data}
            runs[index] = replace(run, settings=others | words.setdefault(digest, about_data))
    return runs


def _distinct(runs: Sequence[Run]) -> list[Run]:
    """Drop each run that differs from an earlier one only in settings that it does not use."""
    firsts: dict[str, RunFolder] = {}
    kept = []
    for run in runs:
        folder = RunFolder(run.path)
        first = firsts.setdefault(json.dumps([run.settings, run.used_labels], sort_keys=True), folder)
        if first is not folder and flattened(first.read_config()) != flattened(folder.read_config()):
            log.info("Left out, since it is the same run as %s: %s", first.path, folder.path)
        else:
            kept.append(run)
    return kept


def _refined(digests: Sequence[tuple[str, str | None]]) -> list[str]:
    """Pick each run's digest: of its labels, or of its audio too if that tells runs apart. Format 1 has only labels."""
    finer: dict[str, set[str]] = defaultdict(set)
    for of_labels, with_audio in digests:
        finer[of_labels].update(filter(None, [with_audio]))
    return [with_audio if with_audio and len(finer[of_labels]) > 1 else of_labels for of_labels, with_audio in digests]


def _read(folder: RunFolder, data: str, scored_clips: str) -> Run:
    from mtl_sed.commands.hydra.experiments import changes_from_experiment, planned_keys  # Hydra is slow to import

    record, config = folder.read_record()["data"], folder.read_config()
    labels = {key: config[key] for key in ("experiment", "alpha", "tasks")}
    settings = used_settings(config) | labels | {UNUSED: [key for key in unused_settings(config) if key not in labels]}
    details, validation_score = read_json(folder.path / "details.json"), folder.validation_score()
    try:
        counts = {unit: Counts.from_json(stored) for unit, stored in details["counts"].items()}
        hashes = record["test_labels_sha256"], data, scored_clips
    except KeyError as error:
        raise UserError(f"the run in {folder.path} is damaged: it has no {error}") from None
    root, changes = config["dataset"].get("root"), changes_from_experiment(config, planned_keys(folder))
    changes = changes and [change for change in changes if change not in _quotas_without_clips(record)]
    scores = read_json(folder.metrics), counts, details.get("per_class", {})
    return Run(folder.path, settings, *scores, *hashes, validation_score, root, changes)


def _quotas_without_clips(record: Mapping[str, Any]) -> set[str]:
    """Return the quotas that a run set to 0 by itself. That is known where the sources are named by their kind."""
    used = {each["source"] for each in record.get("sources", ()) if each["split"] == "training" and each["usable"]}
    return {f"quotas.{kind}=0" for kind in LABEL_KINDS if kind not in used and used and used <= set(LABEL_KINDS)}


def load_scored(run: Run, side: Literal["test", "validation"] = "test") -> Scored:
    folder = RunFolder(run.path)
    description = folder.model / "detector.json"  # It is read as data, so that PyTorch need not be imported.
    predictions, reference, _ = (folder.test if side == "test" else folder.validation).load()
    return Scored(predictions, reference, PostProcessing.parse(read_json(description)["post_processing"], description))
