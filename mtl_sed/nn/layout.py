"""Between this package's maps, (clips, bands, frames, channels), and PyTorch's layers."""

from torch import Tensor, nn


def channels_first(maps: Tensor) -> Tensor:
    """A view; the memory stays channels last."""
    return maps.permute(0, 3, 1, 2)


def channels_last(maps: Tensor) -> Tensor:
    return maps.permute(0, 2, 3, 1)


class ChannelsLastConv(nn.Conv2d):
    def __init__(self, channels_in: int, channels: int, kernel: tuple[int, int] = (3, 3), bias: bool = True) -> None:
        super().__init__(channels_in, channels, kernel, padding=(kernel[0] // 2, kernel[1] // 2), bias=bias)

    def forward(self, input: Tensor) -> Tensor:
        return channels_last(super().forward(channels_first(input)))
