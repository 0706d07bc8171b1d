"""Between this package's maps, (clips, bands, frames, channels), and PyTorch's layers."""

from torch import Tensor, nn

from mtl_sed.nn.precision import compute_dtype
from mtl_sed.nn.winograd import WinogradConv, suits_winograd

FEWEST_WINOGRAD_CHANNELS = 32  # with fewer, PyTorch's convolution is as fast


def channels_first(maps: Tensor) -> Tensor:
    """A view; the memory stays channels last."""
    return maps.permute(0, 3, 1, 2)


def channels_last(maps: Tensor) -> Tensor:
    return maps.permute(0, 2, 3, 1)


class ChannelsLastConv(nn.Conv2d):
    def __init__(self, channels_in: int, channels: int, kernel: tuple[int, int] = (3, 3), bias: bool = True) -> None:
        super().__init__(channels_in, channels, kernel, padding=(kernel[0] // 2, kernel[1] // 2), bias=bias)

    def forward(self, input: Tensor) -> Tensor:
        is_wide = self.kernel_size == (3, 3) and self.in_channels >= FEWEST_WINOGRAD_CHANNELS
        if is_wide and suits_winograd(input, self.out_channels, compute_dtype(input)):
            y = WinogradConv.apply(input, input.new_ones(*input.shape[:2], 1), self.weight.permute(2, 3, 1, 0)[None])
            return y if self.bias is None else y.add_(self.bias)
        return channels_last(super().forward(channels_first(input)))
