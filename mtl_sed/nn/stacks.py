"""Stacks of convolutional blocks, from their settings."""

import math
from collections.abc import Sequence
from typing import Annotated, Any, Literal, NamedTuple, Self, get_args

from pydantic import BeforeValidator, PositiveInt, model_validator
from torch import nn

from mtl_sed.core.parts import Part
from mtl_sed.core.settings import Settings
from mtl_sed.nn.blocks import Cnn14Block, GatedBlock, GatedPool, MaxBlock, PaddedConv
from mtl_sed.nn.dynamic_conv import FrequencyDynamicConv
from mtl_sed.nn.own_parts import OwnBlock

BlockName = Literal["gated", "dynamic", "max", "cnn14"]


def _block_kind(block: Any) -> Any:
    """Validate a block's kind by hand, since pydantic's message would list a failure for each member of the union."""
    if isinstance(block, dict):
        return Part(block)
    if not (isinstance(block, Part) or block in get_args(BlockName)):
        raise ValueError(f"choose one of {', '.join(get_args(BlockName))}, or name a class with block._target_")
    return block


class Block(NamedTuple):
    kind: BlockName | Part
    kernel: tuple[int, int]
    channels: int
    pooling: tuple[int, int]  # bands, frames


class MapShape(NamedTuple):
    """The shape of one clip's feature maps."""

    channels: int
    bands: int
    frames: int

    def after(self, blocks: Sequence[Block]) -> "MapShape":
        shape = self
        for block in blocks:
            shape = MapShape(block.channels, shape.bands // block.pooling[0], shape.frames // block.pooling[1])
        return shape

    @property
    def features(self) -> int:
        """The number of features in each frame."""
        return self.channels * self.bands


class StackSettings(Settings):
    """A stack of blocks. Each list has one entry per block."""

    block: Annotated[BlockName | Part, BeforeValidator(_block_kind)]
    kernel: tuple[PositiveInt, PositiveInt] = (3, 3)  # bands, frames
    channels: tuple[PositiveInt, ...]
    band_pooling: tuple[PositiveInt, ...]
    time_pooling: tuple[PositiveInt, ...]

    @model_validator(mode="after")
    def _check(self) -> Self:
        if not len(self.channels) == len(self.band_pooling) == len(self.time_pooling):
            raise ValueError("channels, band_pooling and time_pooling must have the same length")
        is_fixed = self.block in ("gated", "dynamic", "cnn14")
        if any(size % 2 == 0 for size in self.kernel) or (is_fixed and self.kernel != (3, 3)):
            raise ValueError("kernel must be odd for max blocks, and [3, 3] for the others")
        return self

    @property
    def blocks(self) -> list[Block]:
        poolings = zip(self.band_pooling, self.time_pooling, strict=True)
        return [Block(self.block, self.kernel, *block) for block in zip(self.channels, poolings, strict=True)]

    @property
    def time_stride(self) -> int:
        return math.prod(self.time_pooling)


def build_stack(blocks: Sequence[Block], shape: MapShape, dropout: float, norm_momentum: float) -> nn.Sequential:
    """Build the blocks in sequence. `shape` is the shape of the stack's input."""
    return nn.Sequential(
        *(_build(block, shape.after(blocks[:index]), dropout, norm_momentum) for index, block in enumerate(blocks))
    )


def _build(block: Block, shape: MapShape, dropout: float, norm_momentum: float) -> nn.Module:
    kind, kernel, channels, pooling = block
    if isinstance(kind, Part):
        return OwnBlock(kind, shape, channels, pooling, dropout)
    if kind == "max":
        return MaxBlock(PaddedConv(shape.channels, channels, kernel), pooling, dropout, norm_momentum)
    if kind == "cnn14":
        return Cnn14Block(shape.channels, channels, pooling, dropout, norm_momentum)
    conv = FrequencyDynamicConv if kind == "dynamic" else PaddedConv
    return GatedBlock(conv(shape.channels, channels), GatedPool(channels, pooling, dropout, norm_momentum))
