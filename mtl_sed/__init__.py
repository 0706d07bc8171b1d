"""Multi-task sound event detection."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from mtl_sed.detector import Detector

__all__ = ["Detector"]


def __getattr__(name: str) -> Any:
    # Imported on first use, so that commands without a network start without PyTorch.
    if name == "Detector":
        from mtl_sed.detector import Detector

        return Detector
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
