"""Whether a folder holds the run that a command asks for. Nothing here writes, so a refusal changes nothing."""

from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from mtl_sed.core.errors import NEW_FOLDER, UserError, some
from mtl_sed.datasets.corpus import labels_digest, recordings_of
from mtl_sed.datasets.inventory import Inventory
from mtl_sed.datasets.pseudo_labels import with_pseudo_labels
from mtl_sed.io.files import read_json
from mtl_sed.runs.data_rules import following_the_data
from mtl_sed.runs.folder import RunFolder
from mtl_sed.runs.identity import ABOUT_DATA, differences, identity, is_raised_limit, is_under, used_settings
from mtl_sed.runs.preparation import Preparation


def has_finished(prepared: Preparation) -> bool:
    """Tell whether the run's folder holds this run, finished.

    It is False if the folder is free, or holds this run unfinished or with lower limits. A folder that holds anything
    else raises an error.
    """
    run = prepared.run
    run.require_no_other_files()
    if not (run.record.exists() and run.config.exists()):
        return False
    is_finished, changes = run.metrics.exists(), _changed_settings(run, prepared)
    holds = f"{run.path} holds {'a finished' if is_finished else 'an unfinished'} run"
    others = [_in_words(key, was) for key, (was, now) in changes.items() if not is_raised_limit(key, was, now)]
    data = _changed_data(run, prepared) if run.has_progress else []
    if others or data:
        reasons = [f"with other settings: {some(others)}"] * bool(others)
        reasons += [f"on other data: {some(data, 6, '; ')}"] * bool(data)
        raise UserError(f"{holds} {', and '.join(reasons)}. Nothing was changed; {NEW_FOLDER}")
    if changes and prepared.config.optimizer.fitted:
        remedy = f", with pretrained={run.path} to start from it" if is_finished else ""
        raise UserError(f"{holds} whose learning rate was scheduled for a shorter run; {NEW_FOLDER}{remedy}")
    if is_finished and changes and not run.checkpoint.exists():
        raise UserError(f"{holds} that has no checkpoint to continue from; {NEW_FOLDER}")
    if not is_finished or changes:
        return False
    remedy = f"Delete {run.metrics} and repeat the command, which scores the run again"
    if _was_wrongly_silenced(run, prepared):
        cause = "post_processing.silence_absent was on with too few tags"
        raise UserError(f"{holds} whose scores are too low, because {cause}. {remedy}")
    try:
        read_json(run.metrics)
    except UserError as error:
        raise UserError(f"{error}. {remedy}") from None
    return True


def _in_words(key: str, was: Any) -> str:
    return f"{key.removeprefix('code.')} had other code" if key.startswith("code.") else f"{key} was {was}"


def folder_that_holds(prepared: Preparation) -> Path | None:
    """Find this run in a neighbouring folder. Its name may differ, as names depend on swept and unused settings."""
    for path in sorted(prepared.run.path.parent.glob(f"*_seed{prepared.config.seed}*/config.yaml")):
        run = RunFolder(path.parent)
        with suppress(UserError):  # a damaged neighbour is not this run's concern
            if not _changed_settings(run, prepared) and _has_the_same_source(run, prepared):
                return run.path
    return None


def _changed_settings(run: RunFolder, prepared: Preparation) -> dict[str, tuple[Any, Any]]:
    """Return the settings that differ from the stored ones, after adjusting those to the data in the same way."""
    stored = following_the_data(run.read_config(), prepared.usable, prepared.config.runs_stage1)
    return differences(identity(stored), identity(prepared.settings))


def _was_wrongly_silenced(run: RunFolder, prepared: Preparation) -> bool:
    """Tell whether the stored run used `silence_absent` where this one must not, as a run of format 1 may have."""
    key = "post_processing.silence_absent"
    return bool(identity(run.read_config()).get(key)) and not identity(prepared.settings).get(key)


def _has_the_same_source(run: RunFolder, prepared: Preparation) -> bool:
    if run.record.exists() and run.read_record()["data"].get("sha256") == prepared.inventory.digest:
        return True
    stored, settings = run.read_config(), prepared.settings
    return stored["dataset"].get("root") == settings["dataset"].get("root") and not _data_settings(stored, settings)


def _data_settings(stored: Mapping[str, Any], settings: Mapping[str, Any]) -> dict[str, tuple[Any, Any]]:
    changes = differences(used_settings(stored), used_settings(settings))
    return {key: change for key, change in changes.items() if is_under(key, *ABOUT_DATA)}


def _changed_data(run: RunFolder, prepared: Preparation) -> list[str]:
    if (record := run.read_record())["format_version"] == 1:
        return _changed_since_format_1(run, prepared)
    if record["data"]["sha256"] == prepared.inventory.digest:
        return []
    with suppress(UserError, FileNotFoundError):  # the inventory only names the changes
        return prepared.inventory.changes_since(Inventory.load(run.inventory))
    return ["its clips, labels or audio differ"]


def _changed_since_format_1(run: RunFolder, prepared: Preparation) -> list[str]:
    """List the changes in the data of a format 1 run, which recorded its labels and split but not its audio."""
    config, corpus, recorded = prepared.config, prepared.usable, run.read_record()["data"]
    if config.runs_stage1 and run.pseudo_labels.exists():
        corpus = with_pseudo_labels(corpus, run.pseudo_labels, config.pseudo_labels.quota)
    changes = []
    for key in ("pretrained", "distil_from"):
        if (was := run.read_config().get(key)) != prepared.settings.get(key):
            changes.append(f"{key} was {was}")
    if labels_digest(clip for _, source in corpus.sources() for clip in source.clips) != recorded["labels_sha256"]:
        changes.append("its clips or labels differ")
    if labels_digest(prepared.corpus.test.listed) != recorded["test_labels_sha256"]:
        changes.append("its test set differs")
    held_out = recordings_of(clip for side, source in corpus.sources() if side != "training" for clip in source.clips)
    if moved := sorted(held_out.intersection(recorded["training_recordings"])):
        changes.append(f"it trained on {some(moved, 3)}, now held out")
    if (clips := run.validation.folder / "clips.json").exists():
        validated = set(read_json(clips)["recordings"].values())
        if moved := sorted(validated - held_out):
            changes.append(f"it validated on {some(moved, 3)}, now not held out")
    if changes and corpus.own_files and corpus.own_files.copies:
        changes.append("to resume it with copies of a recording in several sets, add dataset.copies=bytes")
    return changes
