"""Between the layers' maps and the fast forms' own, which are (clips, bands, frames, channels)."""

from torch import Tensor


def channels_first(maps: Tensor) -> Tensor:
    """A view; the memory stays channels last."""
    return maps.permute(0, 3, 1, 2)


def channels_last(maps: Tensor) -> Tensor:
    return maps.permute(0, 2, 3, 1)
