"""3 by 3 convolutions at half the arithmetic, for a CPU that works in float32."""

import math
from functools import reduce
from typing import Any

import torch
from torch import Tensor

from mtl_sed.nn.fast.chunks import clip_chunks
from mtl_sed.nn.fast.kernels.compiling import HEIGHT, suits_kernels
from mtl_sed.nn.fast.kernels.vectors import LANES
from mtl_sed.nn.fast.kernels.winograd import FRAMES, POINTS, convolve, kernel_gradients, transform

DEEPEST_BLOCK = 64  # input channels whose transformed kernels fit the first-level cache
FEWEST_TASKS = 48


def suits_winograd(maps: Tensor, channels_out: int, dtype: torch.dtype) -> bool:
    """Return whether Winograd's transform suits these maps and this type.

    In 16 bits it would magnify the rounding, and hardware that supports 16 bits is faster without it.
    """
    is_whole = maps.shape[-1] % LANES == 0 and channels_out % LANES == 0
    return is_whole and suits_kernels(maps) and dtype in (torch.float32, torch.float64)


class WinogradConv(torch.autograd.Function):
    """Convolves maps with kernels (kernels, 3 bands, 3 frames, inputs, outputs), mixed by (clips, bands, kernels).

    The input's gradient is a convolution too, and the kernels' gradient reuses that convolution's tiles.
    """

    @staticmethod
    def forward(ctx: Any, x: Tensor, shares: Tensor, kernels: Tensor) -> Tensor:
        x, shares = x.contiguous(), shares.contiguous()
        ctx.save_for_backward(x, shares, kernels)
        bases, y = _packed(kernels), x.new_empty(*x.shape[:3], kernels.shape[-1])
        for chunk in clip_chunks(x, 2 * x[0].numel()):
            convolve(_tiles(x[chunk]), bases, shares[chunk], False, y[chunk])
        return y

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        (x, shares, kernels), grad_y = ctx.saved_tensors, grads[0].contiguous()
        bases = _packed(kernels.mT)
        pieces = bases.shape[:3].numel()
        grad_x, grad_shares = torch.empty_like(x), torch.empty_like(shares)
        parts_of_bases = bases.new_zeros(math.ceil(FEWEST_TASKS / pieces), *bases.shape)
        for chunk in clip_chunks(x, 2 * x[0].numel()):
            tiles, parts_of_shares = _tiles(grad_y[chunk]), shares.new_zeros(pieces, *shares[chunk].shape)
            convolve(tiles, bases, shares[chunk], True, grad_x[chunk])
            kernel_gradients(tiles, _tiles(x[chunk], True), bases, shares[chunk], parts_of_bases, parts_of_shares)
            grad_shares[chunk] = parts_of_shares.sum(0)
        del bases, tiles  # In a wide layer these take hundreds of megabytes.
        grad_bases = reduce(Tensor.add_, parts_of_bases)
        return grad_x, grad_shares, grad_bases.flatten(2, 3).permute(3, 1, 4, 0, 5, 2).flatten(3, 4)


def _tiles(maps: Tensor, are_outputs: bool = False) -> Tensor:
    clips, bands, frames, channels = maps.shape
    depth = LANES if are_outputs else math.gcd(channels, DEEPEST_BLOCK)
    count = HEIGHT * math.ceil(frames / (FRAMES * HEIGHT))
    tiles = maps.new_empty(clips, bands, channels // depth, POINTS, count, depth)
    transform(maps, tiles, are_outputs)
    return tiles


def _packed(kernels: Tensor) -> Tensor:
    """Rearrange the kernels into the order in which `convolve` reads them."""
    blocks = kernels.unflatten(4, (-1, LANES)).unflatten(3, (-1, math.gcd(kernels.shape[3], DEEPEST_BLOCK)))
    return blocks.permute(5, 1, 3, 4, 0, 2, 6).contiguous()
