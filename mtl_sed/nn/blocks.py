"""Stacks of convolutional blocks."""

import math
from typing import Literal, Self

import torch
from pydantic import PositiveInt, model_validator
from torch import Tensor, nn

from mtl_sed.nn.dynamic_conv import FrequencyDynamicConv
from mtl_sed.nn.gated_pool import GatedPool
from mtl_sed.settings import Settings


class StackSettings(Settings):
    """One entry of each list per block."""

    block: Literal["gated", "dynamic", "max", "cnn14"]
    kernel: tuple[PositiveInt, PositiveInt] = (3, 3)  # bands, frames
    channels: tuple[PositiveInt, ...]
    band_pooling: tuple[PositiveInt, ...]
    time_pooling: tuple[PositiveInt, ...]

    @model_validator(mode="after")
    def _check(self) -> Self:
        if not len(self.channels) == len(self.band_pooling) == len(self.time_pooling):
            raise ValueError("channels, band_pooling and time_pooling must have the same length")
        if any(size % 2 == 0 for size in self.kernel) or (self.block != "max" and self.kernel != (3, 3)):
            raise ValueError("kernel must be odd for max blocks, and [3, 3] for the others")
        return self

    @property
    def band_stride(self) -> int:
        return math.prod(self.band_pooling)

    @property
    def time_stride(self) -> int:
        return math.prod(self.time_pooling)


def _channels_first(maps: Tensor) -> Tensor:
    """A view for PyTorch's layers; the memory stays channels last."""
    return maps.permute(0, 3, 1, 2)


def _channels_last(maps: Tensor) -> Tensor:
    return maps.permute(0, 2, 3, 1)


class ChannelsLastConv(nn.Conv2d):
    def __init__(self, channels_in: int, channels: int, kernel: tuple[int, int] = (3, 3), bias: bool = True) -> None:
        super().__init__(channels_in, channels, kernel, padding=(kernel[0] // 2, kernel[1] // 2), bias=bias)

    def forward(self, input: Tensor) -> Tensor:
        return _channels_last(super().forward(_channels_first(input)))


class GatedBlock(nn.Sequential):
    def __init__(self, conv: nn.Module, pool: GatedPool) -> None:
        super().__init__()
        self.conv = conv
        self.pool = pool


class MaxBlock(nn.Module):
    """Convolution, batch norm, ReLU and max pooling. The last two commute, and pooling first is cheaper."""

    def __init__(self, conv: ChannelsLastConv, pooling: tuple[int, int], dropout: float, norm_momentum: float) -> None:
        super().__init__()
        self.conv = conv
        self.norm = nn.BatchNorm2d(conv.out_channels, momentum=norm_momentum)
        self.pool = nn.MaxPool2d(pooling)
        self.dropout = nn.Dropout(dropout)

    def forward(self, maps: Tensor) -> Tensor:
        return _channels_last(self.dropout(self.pool(self.norm(_channels_first(self.conv(maps)))).relu()))


class Cnn14Block(nn.Module):
    """A block of PANNs' CNN14 (Kong et al., 2020), under its published tensor names."""

    def __init__(
        self, channels_in: int, channels: int, pooling: tuple[int, int], dropout: float, norm_momentum: float
    ) -> None:
        super().__init__()
        self.conv1 = ChannelsLastConv(channels_in, channels, bias=False)
        self.bn1 = nn.BatchNorm2d(channels, momentum=norm_momentum)
        self.conv2 = ChannelsLastConv(channels, channels, bias=False)
        self.bn2 = nn.BatchNorm2d(channels, momentum=norm_momentum)
        self.pool = nn.AvgPool2d(pooling)
        self.dropout = nn.Dropout(dropout)

    def forward(self, maps: Tensor) -> Tensor:
        for conv, norm in ((self.conv1, self.bn1), (self.conv2, self.bn2)):
            maps = _channels_last(torch.relu_(norm(_channels_first(conv(maps)))))
        return _channels_last(self.dropout(self.pool(_channels_first(maps))))


def build_stack(settings: StackSettings, channels_in: int, dropout: float, norm_momentum: float) -> nn.Sequential:
    blocks = nn.Sequential()
    for channels, bands, frames in zip(settings.channels, settings.band_pooling, settings.time_pooling, strict=True):
        rest = ((bands, frames), dropout, norm_momentum)
        if settings.block == "max":
            blocks.append(MaxBlock(ChannelsLastConv(channels_in, channels, settings.kernel), *rest))
        elif settings.block == "cnn14":
            blocks.append(Cnn14Block(channels_in, channels, *rest))
        else:
            conv = FrequencyDynamicConv if settings.block == "dynamic" else ChannelsLastConv
            blocks.append(GatedBlock(conv(channels_in, channels), GatedPool(channels, *rest)))
        channels_in = channels
    return blocks
