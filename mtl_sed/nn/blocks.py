"""Stacks of convolutional blocks."""

import math
from typing import Annotated, Literal, Self

from pydantic import Field, PositiveInt, model_validator
from torch import Tensor, nn

from mtl_sed.nn.dynamic_conv import FrequencyDynamicConv
from mtl_sed.nn.gated_pool import GatedPool
from mtl_sed.settings import Settings


class StackSettings(Settings):
    """One entry of each list per block."""

    block: Literal["gated", "dynamic"]
    channels: Annotated[tuple[PositiveInt, ...], Field(min_length=1)]
    band_pooling: tuple[PositiveInt, ...]
    time_pooling: tuple[PositiveInt, ...]

    @model_validator(mode="after")
    def _check(self) -> Self:
        if not len(self.channels) == len(self.band_pooling) == len(self.time_pooling):
            raise ValueError("channels, band_pooling and time_pooling must have the same length")
        return self

    @property
    def band_stride(self) -> int:
        return math.prod(self.band_pooling)

    @property
    def time_stride(self) -> int:
        return math.prod(self.time_pooling)


class ChannelsLastConv(nn.Conv2d):
    def forward(self, input: Tensor) -> Tensor:
        """(clips, bands, frames, channels_in) -> (clips, bands, frames, channels_out)."""
        return super().forward(input.permute(0, 3, 1, 2)).permute(0, 2, 3, 1)


class GatedBlock(nn.Sequential):
    def __init__(self, conv: nn.Module, pool: GatedPool) -> None:
        super().__init__()
        self.conv = conv
        self.pool = pool


def build_stack(settings: StackSettings, channels_in: int, dropout: float, norm_momentum: float) -> nn.Sequential:
    blocks = []
    for channels, bands, frames in zip(settings.channels, settings.band_pooling, settings.time_pooling, strict=True):
        conv: nn.Module
        if settings.block == "dynamic":
            conv = FrequencyDynamicConv(channels_in, channels)
        else:
            conv = ChannelsLastConv(channels_in, channels, 3, padding=1)
        blocks.append(GatedBlock(conv, GatedPool(channels, (bands, frames), dropout, norm_momentum)))
        channels_in = channels
    return nn.Sequential(*blocks)
