"""Which settings decide a run's result. The data also decide it, and are recorded in the run's inventory."""

import math
from collections.abc import Iterator, Mapping
from typing import Any

from mtl_sed.training.trainer_settings import seconds_in

WITHOUT_EFFECT = {
    *("run_dir", "sweep_dir", "cache_dir", "stage1_dir", "dataset.root", "logger", "jobs_per_gpu", "trust"),
    *(f"trainer.{key}" for key in ("accelerator", "devices", "num_nodes", "log_every_n_steps", "enable_progress_bar")),
    *(f"trainer.{key}" for key in ("strategy", "logger", "profiler", "detect_anomaly", "num_sanity_val_steps")),
    *(f"trainer.{key}" for key in ("enable_checkpointing", "enable_model_summary", "default_root_dir", "compile")),
}
# These settings say where the data come from and how they are chosen. The inventory records the resulting data.
ABOUT_DATA = ("dataset", "skip_sources", "pseudo_labels.file", "pretrained", "distil_from")
LIMITS = ("trainer.max_epochs", "trainer.max_steps", "trainer.max_time")
# These are left out at their defaults, so that a run has one identity whether or not its release had the setting.
# The classes that define them need PyTorch, which reports avoid, so a test checks this list against them.
NEUTRAL = {
    "augment.band_shift": None,
    "augment.remix": None,
    "augment.stretch": None,
    "balance_classes": False,
    "dataset.copies": "sound",
    "distil_share": 0.5,
    "model.contrast": False,
    "model.shared_blocks": None,
    "optimizer.name": "adam",
    "optimizer.weight_decay": 0,
    "optimizer.fitted": None,
    "post_processing.method": "median",
    "trainer.accumulate_grad_batches": 1,
    "trainer.gradient_clip_val": None,
    "trainer.val_check_interval": None,
    "weighting.lr": None,
}


def is_under(key: str, *parents: str) -> bool:
    return any(f"{key}.".startswith(f"{parent}.") for parent in parents)


def decides_result(key: str) -> bool:
    """Tell whether the setting with this dotted key can affect the result of any run."""
    return not is_under(key.removeprefix("stage1."), *WITHOUT_EFFECT)


def flattened(config: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Return the settings that may affect a result, by dotted key, leaving out those at their NEUTRAL values."""
    flat: dict[str, Any] = {}
    for name, value in config.items():
        key = f"{prefix}{name}"
        if decides_result(key) and (key.removeprefix("stage1."), value) not in NEUTRAL.items():
            flat |= flattened(value, f"{key}.") if isinstance(value, Mapping) else {key: value}
    return flat


def used_settings(config: Mapping[str, Any]) -> dict[str, Any]:
    """Return the settings that this run uses, by dotted key. `tasks` holds only the tasks with a non-zero weight."""
    unused = unused_settings(config)
    flat = flattened(config) | {"tasks": _weighted_tasks(config)}
    return {key: value for key, value in flat.items() if not is_under(key, *unused)}


def unused_settings(config: Mapping[str, Any]) -> list[str]:
    """Return the keys that this run does not use. Each key also stands for all the keys under it."""
    return sorted(set(_unused(flattened(config), _weighted_tasks(config))))


def _weighted_tasks(config: Mapping[str, Any]) -> list[str]:
    is_alone = config["alpha"] == (1 if config["weighting"]["name"] == "convex" else 0)
    return list(config["tasks"][: 1 if is_alone else None])


def identity(config: Mapping[str, Any]) -> dict[str, Any]:
    """Return the settings that identify a run. Runs with the same identity and inventory have the same result."""
    return {key: value for key, value in used_settings(config).items() if not is_under(key, *ABOUT_DATA)}


def _unused(flat: Mapping[str, Any], tasks: list[str]) -> Iterator[str]:
    main, *auxiliary = tasks
    shares_gru = flat.get("model.shared_blocks") == "all"
    has_stage1, has_file = "stage1.seed" in flat, bool(flat.get("pseudo_labels.file"))
    has_own_task = any(f"task.{task}._target_" in flat for task in tasks)  # which may use any branch and any loss
    has_tags = flat.get("quotas.weak", 1) or has_stage1 or has_file or has_own_task
    yield from ("experiment", "weighting.alpha", "dataset.clip_seconds", "dataset.split_seconds")
    if not auxiliary:
        yield from ("alpha", "weighting")
        if not (main == "scene" and shares_gru):  # otherwise one task has the same layers however many are shared
            yield "model.shared_blocks"
    if len(auxiliary) < 2 or flat["weighting.name"] == "learned":
        yield "weighting.auxiliary_shares"
    if "acc" not in tasks:
        yield "grouping"
    yield from (
        f"task.{key.split('.')[1]}" for key in flat if key.startswith("task.") and key.split(".")[1] not in tasks
    )
    if "scene" not in tasks and not has_own_task:
        yield from ("model.clip_branch", "model.clip_head")
    if "model.sequence._target_" in flat or "model.network._target_" in flat:
        yield from ("model.frame_head.gru_units", "model.frame_head.gru_layers")
    if "optimizer._target_" in flat:
        yield "optimizer.name"
    if tasks == ["scene"]:
        yield from ("loss", *([] if shares_gru else ["model.frame_head"]))
    if {"events", "acc"}.isdisjoint(tasks) and not has_own_task:
        yield from ("loss.weak_weight", "loss.sum_frames")
    if not has_tags:
        yield "loss.weak_weight"
    if main != "events":
        yield from (f"post_processing.{key}" for key in ("method", "median_frames", "search_up_to", "silence_absent"))
    if main == "scene":
        yield "post_processing.threshold"
    yield from (f"{name}.lr" for name in ("encoder", "stage1.encoder") if flat.get(f"{name}.fine_tune") == 0)
    if not flat.get("distil_from"):
        yield "distil_share"
    if "teacher.decay" not in flat:
        yield "selection.networks"
    if not flat.get("quotas.unlabelled"):
        yield "teacher.interpolation_beta"
    if flat.get("trainer.check_val_every_n_epoch") and (flat.get("trainer.val_check_interval") or 1) >= 1:
        yield "trainer.val_check_interval"
    if has_file:
        yield "stage1"
    if not (has_file or has_stage1):
        yield "pseudo_labels"


def differences(before: Mapping[str, Any], now: Mapping[str, Any]) -> dict[str, tuple[Any, Any]]:
    """Return the old and the new value of each dotted key that differs."""
    return {key: (before.get(key), now.get(key)) for key in {**before, **now} if before.get(key) != now.get(key)}


def is_raised_limit(key: str, before: Any, now: Any) -> bool:
    """Tell whether a training limit was raised, which lets a run continue unless its schedule is fitted to it."""
    size = seconds_in if key == "trainer.max_time" else lambda limit: limit or math.inf
    return key in LIMITS and size(now) > size(before)
