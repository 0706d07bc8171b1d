"""A gated block after its convolution. The functions and their tensors are those of `kernels.gate`, for the CPU.

A point is one frame of one row. A tile holds all the channels of some points.
"""

import triton
import triton.language as tl
from torch import Tensor
from triton.language import constexpr, tensor

from mtl_sed.nn.fast.gpu.launching import launch, side
from mtl_sed.nn.fast.kernels.gate import Layout

WIDEST = 128  # channels, whose weights and their gradient stay in one processor's memory and registers
packed = Tensor.contiguous


def _tiling(y: Tensor) -> dict[str, int]:
    width = side(y.shape[2])
    points = max(64, 2048 // width)
    return {"channels": y.shape[2], "width": width, "height": points, "num_warps": 8 if width == WIDEST else 4}


def backward_tasks(y: Tensor) -> int:
    """Return how many programs the backward pass runs: a few for each of a large card's processors."""
    return min(triton.cdiv(y.shape[:2].numel(), _tiling(y)["height"]), 132 * min(8, WIDEST // side(y.shape[2])))


def gate_and_pool(y: Tensor, terms: Tensor, weights: Tensor, keys: Tensor, layout: Layout, pooled: Tensor) -> None:
    tiling, windows = _tiling(y), pooled.shape[:2].numel()
    programs = triton.cdiv(windows, tiling["height"])
    launch(_gate_and_pool, programs, y, terms, weights, keys, pooled, windows, *layout, y.shape[1], **tiling)


def gate_gradients(
    y: Tensor,
    terms: Tensor,
    weights: Tensor,
    keys: Tensor,
    layout: Layout,
    grad_pooled: Tensor,
    grad: Tensor,
    sums: Tensor,
) -> None:
    tensors = y, terms, weights, keys, grad_pooled, grad, sums
    tiling = _tiling(y)
    tiling["num_stages"] = 1 if tiling["width"] == WIDEST else 2  # Two would not fit an RTX card's shared memory.
    launch(_gate_gradients, len(sums), *tensors, y.shape[:2].numel(), *layout, y.shape[1], **tiling)


def sums_and_squares(y: Tensor, sums: Tensor) -> None:
    launch(_sums_and_squares, len(y), y, sums, y.shape[1], **_tiling(y))


def through_norm(grad: Tensor, y: Tensor, terms: Tensor) -> None:
    tiling, points = _tiling(y), y.shape[:2].numel()
    launch(_through_norm, triton.cdiv(points, tiling["height"]), grad, y, terms, points, **tiling)


@triton.jit
def _tile(points: tensor, inside: tensor, channels: constexpr, width: constexpr) -> tuple[tensor, tensor]:
    """Return the offsets of the points' channels, and a mask of those that exist."""
    columns = tl.arange(0, width)
    return points.to(tl.int64)[:, None] * channels + columns, inside[:, None] & (columns < channels)


@triton.jit
def _term(terms: tensor, row: constexpr, channels: constexpr, width: constexpr) -> tensor:
    columns = tl.arange(0, width)
    return tl.load(terms + row * channels + columns, columns < channels, 0)[None]


@triton.jit
def _matrix(weights: tensor, channels: constexpr, width: constexpr) -> tensor:
    rows = tl.arange(0, width)
    places, exist = _tile(rows, rows < channels, channels, width)
    return tl.load(weights + places, exist, 0)


@triton.jit
def _dropped(values: tensor, counters: tensor, threshold: constexpr) -> tensor:
    """Apply dropout by the hash of `kernels.activations.dropped`. `counters` are for each point's first channel."""
    if threshold:
        bits = counters.to(tl.uint32)[:, None] + tl.arange(0, values.shape[1]).to(tl.uint32)
        bits = (bits ^ bits >> 16) * 0x7FEB352D
        bits = (bits ^ bits >> 15) * 0x846CA68B
        values = tl.where(bits ^ bits >> 16 >= threshold, values, 0)
    return values


@triton.jit(do_not_specialize=["windows", "bands"])
def _gate_and_pool(
    y: tensor,
    terms: tensor,
    weights: tensor,
    keys: tensor,
    pooled: tensor,
    windows: tensor,
    bands: tensor,
    window_bands: constexpr,
    window_frames: constexpr,
    threshold: constexpr,
    frames: constexpr,
    channels: constexpr,
    width: constexpr,
    height: constexpr,
) -> None:
    window = tl.program_id(0) * height + tl.arange(0, height)
    inside, groups = window < windows, bands // window_bands
    pooled_row, first = window // (frames // window_frames), window % (frames // window_frames) * window_frames
    lowest = pooled_row // groups * bands + pooled_row % groups * window_bands
    scale, shift = _term(terms, 0, channels, width), _term(terms, 1, channels, width)
    matrix, bias = _matrix(weights, channels, width).to(y.dtype.element_ty), _term(terms, 2, channels, width)
    total = tl.zeros((height, width), tl.float32)
    for member in range(window_bands * window_frames):
        row, frame = lowest + member // window_frames, first + member % window_frames
        places, exist = _tile(row * frames + frame, inside, channels, width)
        normalised = tl.load(y + places, exist, 0) * scale + shift
        linear = tl.dot(normalised.to(matrix.dtype), matrix, input_precision="ieee") + bias
        total += _dropped(linear * tl.sigmoid(normalised), tl.load(keys + row, inside) + frame * channels, threshold)
    places, exist = _tile(window, inside, channels, width)
    tl.store(pooled + places, total * _term(terms, 3, channels, width), exist)


@triton.jit(do_not_specialize=["points", "bands"])
def _gate_gradients(
    y: tensor,
    terms: tensor,
    weights: tensor,
    keys: tensor,
    grad_pooled: tensor,
    grad: tensor,
    sums: tensor,
    points: tensor,
    bands: tensor,
    window_bands: constexpr,
    window_frames: constexpr,
    threshold: constexpr,
    frames: constexpr,
    channels: constexpr,
    width: constexpr,
    height: constexpr,
) -> None:
    matrix, groups = _matrix(weights, channels, width).to(y.dtype.element_ty), bands // window_bands
    alone, times_y, of_bias = (
        tl.zeros([width], tl.float32),
        tl.zeros([width], tl.float32),
        tl.zeros([width], tl.float32),
    )
    of_weight = tl.zeros((width, width), tl.float32)
    for first in range(tl.program_id(0) * height, points, tl.num_programs(0) * height):
        point = first + tl.arange(0, height)
        inside, row, frame = point < points, point // frames, point % frames
        group, column = row % bands // window_bands, frame // window_frames
        window = (row // bands * groups + group) * (frames // window_frames) + column
        is_pooled = inside & (group < groups) & (column < frames // window_frames)
        pooled_places, pooled_exist = _tile(window, is_pooled, channels, width)
        places, exist = _tile(point, inside, channels, width)

        inputs = tl.load(y + places, exist, 0)
        normalised = inputs * _term(terms, 0, channels, width) + _term(terms, 1, channels, width)
        rounded, gate = normalised.to(matrix.dtype), tl.sigmoid(normalised)
        linear = tl.dot(rounded, matrix, input_precision="ieee") + _term(terms, 2, channels, width)
        unpooled = tl.load(grad_pooled + pooled_places, pooled_exist, 0) * _term(terms, 3, channels, width)
        passed = _dropped(unpooled, tl.load(keys + row, inside) + frame * channels, threshold) * gate
        of_bias += tl.sum(passed, 0)
        through_gate = (passed - passed * gate) * linear
        result = tl.dot(passed.to(matrix.dtype), matrix.T, through_gate, input_precision="ieee")
        of_weight = tl.dot(passed.to(matrix.dtype).T, rounded, of_weight, input_precision="ieee")
        tl.store(grad + places, result, exist)
        alone += tl.sum(result, 0)
        times_y += tl.sum(result * inputs, 0)

    own, columns = sums + tl.program_id(0) * (3 + channels) * channels, tl.arange(0, width)
    tl.store(own + columns, alone, columns < channels)
    tl.store(own + channels + columns, times_y, columns < channels)
    tl.store(own + 2 * channels + columns, of_bias, columns < channels)
    weight_places, weights_exist = _tile(3 + columns, columns < channels, channels, width)
    tl.store(own + weight_places, of_weight, weights_exist)


@triton.jit(do_not_specialize=["frames"])
def _sums_and_squares(
    y: tensor, sums: tensor, frames: tensor, channels: constexpr, width: constexpr, height: constexpr
) -> None:
    row, columns = tl.program_id(0), tl.arange(0, width)
    alone, squared = tl.zeros((height, width), tl.float32), tl.zeros((height, width), tl.float32)
    for first in range(0, frames, height):
        frame = first + tl.arange(0, height)
        places, exist = _tile(row * frames + frame, frame < frames, channels, width)
        values = tl.load(y + places, exist, 0).to(tl.float32)
        alone += values
        squared += values * values
    tl.store(sums + 2 * row * channels + columns, tl.sum(alone, 0), columns < channels)
    tl.store(sums + (2 * row + 1) * channels + columns, tl.sum(squared, 0), columns < channels)


@triton.jit(do_not_specialize=["points"])
def _through_norm(
    grad: tensor, y: tensor, terms: tensor, points: tensor, channels: constexpr, width: constexpr, height: constexpr
) -> None:
    point = tl.program_id(0) * height + tl.arange(0, height)
    places, exist = _tile(point, point < points, channels, width)
    offset = tl.load(y + places, exist) * _term(terms, 1, channels, width) + _term(terms, 2, channels, width)
    tl.store(grad + places, tl.load(grad + places, exist) * _term(terms, 0, channels, width) + offset, exist)
