"""Stacks of convolutional blocks."""

import math
from collections.abc import Sequence
from typing import Literal, NamedTuple, Self

import torch
from pydantic import PositiveInt, model_validator
from torch import Tensor, nn

from mtl_sed.core.settings import Settings
from mtl_sed.nn.dynamic_conv import FrequencyDynamicConv
from mtl_sed.nn.gated_pool import GatedPool
from mtl_sed.nn.layout import ChannelsLastConv, channels_first, channels_last
from mtl_sed.nn.max_block import MaxBlock
from mtl_sed.nn.norm import BatchNorm

BlockKind = Literal["gated", "dynamic", "max", "cnn14"]


class Block(NamedTuple):
    kind: BlockKind
    kernel: tuple[int, int]
    channels: int
    pooling: tuple[int, int]  # bands, frames


class StackSettings(Settings):
    """One entry of each list per block."""

    block: BlockKind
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
    def blocks(self) -> list[Block]:
        poolings = zip(self.band_pooling, self.time_pooling, strict=True)
        return [Block(self.block, self.kernel, *block) for block in zip(self.channels, poolings, strict=True)]

    @property
    def band_stride(self) -> int:
        return math.prod(self.band_pooling)

    @property
    def time_stride(self) -> int:
        return math.prod(self.time_pooling)


class GatedBlock(nn.Sequential):
    def __init__(self, conv: nn.Module, pool: GatedPool) -> None:
        super().__init__()
        self.conv = conv
        self.pool = pool


class Cnn14Block(nn.Module):
    """A block of PANNs' CNN14 (Kong et al., 2020), under its published tensor names."""

    def __init__(
        self, channels_in: int, channels: int, pooling: tuple[int, int], dropout: float, norm_momentum: float
    ) -> None:
        super().__init__()
        self.conv1 = ChannelsLastConv(channels_in, channels, bias=False)
        self.bn1 = BatchNorm(channels, momentum=norm_momentum)
        self.conv2 = ChannelsLastConv(channels, channels, bias=False)
        self.bn2 = BatchNorm(channels, momentum=norm_momentum)
        self.pool = nn.AvgPool2d(pooling)
        self.dropout = nn.Dropout(dropout)

    def forward(self, maps: Tensor) -> Tensor:
        for conv, norm in ((self.conv1, self.bn1), (self.conv2, self.bn2)):
            maps = channels_last(torch.relu_(norm(channels_first(conv(maps)))))
        return channels_last(self.dropout(self.pool(channels_first(maps))))


def build_stack(layout: Sequence[Block], channels_in: int, dropout: float, norm_momentum: float) -> nn.Sequential:
    blocks = nn.Sequential()
    for kind, kernel, channels, pooling in layout:
        rest = (pooling, dropout, norm_momentum)
        if kind == "max":
            blocks.append(MaxBlock(ChannelsLastConv(channels_in, channels, kernel), *rest))
        elif kind == "cnn14":
            blocks.append(Cnn14Block(channels_in, channels, *rest))
        else:
            conv = FrequencyDynamicConv if kind == "dynamic" else ChannelsLastConv
            blocks.append(GatedBlock(conv(channels_in, channels), GatedPool(channels, *rest)))
        channels_in = channels
    return blocks
