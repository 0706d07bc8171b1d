"""Which settings decide a run's result."""

import math
from collections.abc import Mapping
from typing import Any

from mtl_sed.workflows.trainer_settings import seconds_in

WITHOUT_EFFECT = {
    *("run_dir", "sweep_dir", "cache_dir", "stage1_dir", "dataset.root", "logger"),
    *(f"trainer.{key}" for key in ("accelerator", "devices", "num_nodes", "log_every_n_steps", "enable_progress_bar")),
}
LIMITS = ("trainer.max_epochs", "trainer.max_steps", "trainer.max_time")
# Left out at these values, so that a run has one identity whether or not the release that stored it had the setting.
NEUTRAL = {
    "augment.band_shift": None,
    "augment.remix": None,
    "augment.stretch": None,
    "balance_classes": False,
    "model.contrast": False,
    "model.shared_blocks": None,
    "optimizer.name": "adam",
    "optimizer.weight_decay": 0,
    "optimizer.fitted": None,
    "post_processing.method": "median",
    "trainer.val_check_interval": None,
    "weighting.lr": None,
}


def decides_result(key: str) -> bool:
    return not any(f"{key}.".removeprefix("stage1.").startswith(f"{other}.") for other in WITHOUT_EFFECT)


def identity(config: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """The settings that do, by their dotted keys."""
    flat: dict[str, Any] = {}
    for key, value in config.items():
        if (
            decides_result(f"{prefix}{key}")
            and (f"{prefix}{key}".removeprefix("stage1."), value) not in NEUTRAL.items()
        ):
            flat |= identity(value, f"{prefix}{key}.") if isinstance(value, Mapping) else {f"{prefix}{key}": value}
    return flat


def is_raised_limit(key: str, before: Any, now: Any) -> bool:
    """Unless its schedule is fitted to them, a run with higher limits passes through the run with lower ones."""
    size = seconds_in if key == "trainer.max_time" else lambda limit: limit or math.inf
    return key in LIMITS and size(now) > size(before)


flattened = identity
