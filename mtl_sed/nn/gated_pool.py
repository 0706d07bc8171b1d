"""The rest of a block after its convolution: batch norm, gated linear unit, dropout and average pooling."""

import torch
from torch import Tensor, nn

from mtl_sed.nn.fused_gate import fused_gate
from mtl_sed.nn.layout import channels_first, channels_last
from mtl_sed.nn.norm import BatchNorm

NORM_EPSILON = 1e-3


class GatedPool(nn.Module):
    def __init__(self, channels: int, pooling: tuple[int, int], dropout: float, norm_momentum: float) -> None:
        """`pooling` is (bands, frames)."""
        super().__init__()
        self.norm = BatchNorm(channels, eps=NORM_EPSILON, momentum=norm_momentum)
        self.linear = nn.Linear(channels, channels)
        self.pooling = pooling
        self.dropout = dropout

    def forward(self, y: Tensor) -> Tensor:
        """(clips, bands, frames, channels) -> the same, pooled."""
        if y.is_cpu and not torch.compiler.is_compiling():
            return fused_gate(y, self.norm, self.linear, self.pooling, self.dropout if self.training else 0.0)
        return self.in_stock_layers(y)

    def in_stock_layers(self, y: Tensor) -> Tensor:
        """For GPUs and for export."""
        normalised = channels_last(self.norm(channels_first(y)))
        gated = nn.functional.dropout(self.linear(normalised) * normalised.sigmoid(), self.dropout, self.training)
        return channels_last(nn.functional.avg_pool2d(channels_first(gated), self.pooling))
