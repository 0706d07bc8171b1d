"""Converting between the plain layers' maps and the fast forms' maps, which are (clips, bands, frames, channels)."""

from torch import Tensor


def channels_first(maps: Tensor) -> Tensor:
    """Return a view of (clips, channels, bands, frames). In memory the channels stay last."""
    return maps.permute(0, 3, 1, 2)


def channels_last(maps: Tensor) -> Tensor:
    return maps.permute(0, 2, 3, 1)
