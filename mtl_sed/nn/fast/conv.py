"""An ordinary convolution by Winograd's transform, where that is faster."""

from torch import Tensor

from mtl_sed.nn.blocks import PaddedConv
from mtl_sed.nn.fast.layout import channels_first, channels_last
from mtl_sed.nn.fast.winograd import WinogradConv, suits_winograd
from mtl_sed.nn.precision import compute_dtype

FEWEST_WINOGRAD_CHANNELS = 32  # with fewer, PyTorch's convolution is as fast


class FastPaddedConv(PaddedConv):
    def forward(self, input: Tensor) -> Tensor:
        is_wide = self.kernel_size == (3, 3) and self.in_channels >= FEWEST_WINOGRAD_CHANNELS
        if not (is_wide and suits_winograd(x := channels_last(input), self.out_channels, compute_dtype(x))):
            return super().forward(input)
        y = WinogradConv.apply(x, x.new_ones(*x.shape[:2], 1), self.weight.permute(2, 3, 1, 0)[None])
        return channels_first(y if self.bias is None else y.add_(self.bias))
