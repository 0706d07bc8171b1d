"""Multi-task sound event detection."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from mtl_sed.commands.detect import detect
    from mtl_sed.commands.hydra.loading import load_config
    from mtl_sed.core.batch import Batch, Outputs, Targets
    from mtl_sed.core.errors import UserError
    from mtl_sed.core.labels import Clip, Event
    from mtl_sed.core.tasks import Task, frames_of
    from mtl_sed.detection.detector import Detector
    from mtl_sed.runs.budget import at_false_alarms
    from mtl_sed.runs.launch import train
    from mtl_sed.runs.steps import SoundDataModule
    from mtl_sed.training.system import MultiTaskSystem

__all__ = [
    "Batch",
    "Clip",
    "Detector",
    "Event",
    "MultiTaskSystem",
    "Outputs",
    "SoundDataModule",
    "Targets",
    "Task",
    "UserError",
    "at_false_alarms",
    "detect",
    "frames_of",
    "load_config",
    "train",
]
_MODULES = {
    "commands.detect": ["detect"],
    "commands.hydra.loading": ["load_config"],
    "core.batch": ["Batch", "Outputs", "Targets"],
    "core.errors": ["UserError"],
    "core.labels": ["Clip", "Event"],
    "core.tasks": ["Task", "frames_of"],
    "detection.detector": ["Detector"],
    "runs.budget": ["at_false_alarms"],
    "runs.launch": ["train"],
    "runs.steps": ["SoundDataModule"],
    "training.system": ["MultiTaskSystem"],
}


def __getattr__(name: str) -> Any:
    # Each is imported on first use, so that commands without a network start without PyTorch.
    for module, names in _MODULES.items():
        if name in names:
            return getattr(import_module(f"{__name__}.{module}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
