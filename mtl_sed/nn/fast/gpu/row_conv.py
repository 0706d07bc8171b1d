"""A 3 by 3 convolution in which each row, which is one band of one clip, has a kernel of its own.

    maps     (clips, bands, frames, channels)
    kernels  (clips, bands, 3 bands, 3 frames, inputs, outputs)

As batched products it would first write out every frame's patch. These kernels read the patches from the maps.
"""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor
from triton.language import constexpr, tensor

from mtl_sed.nn.fast.gpu.launching import launch, side


class RowConv(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, kernels: Tensor) -> Tensor:
        ctx.save_for_backward(x := x.contiguous(), kernels)
        return _convolved(x, kernels, is_adjoint=False)

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor, Tensor]:
        (x, kernels), grad_y = ctx.saved_tensors, grads[0].contiguous()
        return _convolved(grad_y, kernels, is_adjoint=True), _kernels_gradient(x, grad_y)


def _convolved(x: Tensor, kernels: Tensor, is_adjoint: bool) -> Tensor:
    clips, bands, frames, inputs = x.shape
    y = x.new_empty(clips, bands, frames, outputs := kernels.shape[-2 if is_adjoint else -1])
    tile = {"height": 64, "width": min(128, side(outputs)), "depth": min(64, side(inputs)), "num_stages": 3}
    programs = clips * bands * triton.cdiv(frames, tile["height"]) * triton.cdiv(outputs, tile["width"])
    launch(_convolve, programs, x, kernels, y, bands, frames, inputs, outputs, is_adjoint, **tile)
    return y


def _kernels_gradient(x: Tensor, grad_y: Tensor) -> Tensor:
    clips, bands, frames, inputs = x.shape
    grad = x.new_empty(clips, bands, 3, 3, inputs, outputs := grad_y.shape[-1])
    tile = {"height": 64, "width": min(128, side(outputs)), "depth": 32, "num_stages": 3}
    programs = clips * bands * triton.cdiv(9 * inputs, tile["height"]) * triton.cdiv(outputs, tile["width"])
    launch(_correlate, programs, x, grad_y, grad, bands, frames, inputs, outputs, **tile)
    return grad


@triton.jit
def _place(rows: constexpr, columns: constexpr, height: constexpr, width: constexpr) -> tuple[tensor, tensor, tensor]:
    """Return this program's row of the maps, and its tile's rows and columns in that row's result."""
    program, down, across = tl.program_id(0), (rows + height - 1) // height, (columns + width - 1) // width
    first_row, first_column = program % down * height, program // down % across * width
    return program // (down * across), first_row + tl.arange(0, height), first_column + tl.arange(0, width)


@triton.jit(do_not_specialize=["bands"])
def _convolve(
    x: tensor,
    kernels: tensor,
    y: tensor,
    bands: tensor,
    frames: constexpr,
    inputs: constexpr,
    outputs: constexpr,
    is_adjoint: constexpr,
    height: constexpr,
    width: constexpr,
    depth: constexpr,
) -> None:
    """Convolve one tile. The adjoint reads each neighbour through that neighbour's kernel, transposed."""
    row, frame, output = _place(frames, outputs, height, width)
    band, row = row % bands, row.to(tl.int64)
    x, kernels = x + row * frames * inputs, kernels + row * 9 * inputs * outputs
    pieces: constexpr = (inputs + depth - 1) // depth
    total = tl.zeros((height, width), tl.float32)
    for step in range(9 * pieces):
        tap, channel = step // pieces, step % pieces * depth + tl.arange(0, depth)
        up, later = tap // 3 - 1, tap % 3 - 1
        if is_adjoint:
            up, later = -up, -later
            places = (9 * up + tap) * inputs * outputs + channel[:, None] + output * inputs
        else:
            places = tap * inputs * outputs + channel[:, None] * outputs + output
        neighbour, source = tl.full([depth], band + up, tl.int32), frame[:, None] + later
        is_read = (channel < inputs) & (neighbour >= 0) & (neighbour < bands)
        patch = tl.load(x + (up * frames + source) * inputs + channel, (source >= 0) & (source < frames) & is_read, 0)
        matrix = tl.load(kernels + places, is_read[:, None] & (output < outputs), 0)
        total = tl.dot(patch, matrix, total, input_precision="ieee")
    exist = (frame[:, None] < frames) & (output < outputs)
    tl.store(y + row * frames * outputs + frame[:, None] * outputs + output, total, exist)


@triton.jit(do_not_specialize=["bands"])
def _correlate(
    x: tensor,
    grad_y: tensor,
    grad: tensor,
    bands: tensor,
    frames: constexpr,
    inputs: constexpr,
    outputs: constexpr,
    height: constexpr,
    width: constexpr,
    depth: constexpr,
) -> None:
    row, entry, output = _place(9 * inputs, outputs, height, width)
    band, row = row % bands, row.to(tl.int64)
    x, grad_y = x + row * frames * inputs, grad_y + row * frames * outputs
    up, later, channel = entry // (3 * inputs) - 1, entry // inputs % 3 - 1, entry % inputs
    is_read = (entry < 9 * inputs) & (band + up >= 0) & (band + up < bands)
    total = tl.zeros((height, width), tl.float32)
    for first in range(0, frames, depth):
        frame = first + tl.arange(0, depth)[:, None]
        source = frame + later
        patch = tl.load(x + (up * frames + source) * inputs + channel, (source >= 0) & (source < frames) & is_read, 0)
        gradient = tl.load(grad_y + frame * outputs + output, (frame < frames) & (output < outputs), 0)
        total = tl.dot(patch.T, gradient, total, input_precision="ieee")
    exist = (entry[:, None] < 9 * inputs) & (output < outputs)
    tl.store(grad + row * 9 * inputs * outputs + entry[:, None] * outputs + output, total, exist)
