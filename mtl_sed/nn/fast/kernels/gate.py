"""A gated block after its convolution, a stretch of frames at a time, so that intermediate values stay in the cache.

    maps     (rows, frames, channels), where a row is one band of one clip
    terms    (4, channels): the norm's scale and shift, the linear layer's bias, and a value's share of its window
    weights  the linear layer's, in panels
    keys     (rows,), from which the rows' dropout masks follow

Sums are kept apart for each task, so that no result depends on the number of threads.
"""

from typing import Any, NamedTuple

import numpy as np
from numba import prange

from mtl_sed.nn.fast.kernels.activations import dropped, sigmoid
from mtl_sed.nn.fast.kernels.compiling import HEIGHT, inlined, kernel
from mtl_sed.nn.fast.kernels.products import multiply, panels
from mtl_sed.nn.fast.kernels.vectors import LANES, load, store, zeros

WINDOWS = 32  # pooling windows in a stretch; a multiple of HEIGHT
packed = panels


class Layout(NamedTuple):
    bands: int  # of a clip
    window_bands: int
    window_frames: int
    threshold: int  # the dropout probability times 2**32


def backward_tasks(y: Any) -> int:
    """Return how many tasks the backward pass runs. Each has its own copy of the weight's gradient."""
    return min(len(y), 64)


@inlined
def _scratch(terms: Any, layout: Layout) -> Any:
    """Allocate a buffer for one stretch. Its rows are padded, or a column would map to only a few cache sets."""
    return np.zeros((WINDOWS * layout.window_frames, terms.shape[1] + LANES), terms.dtype)


@inlined
def _whole_blocks(scratch: Any, frames: int) -> Any:
    return scratch[: -(-frames // HEIGHT) * HEIGHT]


@inlined
def _normalise(y: Any, terms: Any, out: Any) -> None:
    for lane in range(0, y.shape[1], LANES):
        scale, shift = load(terms, (0, lane)), load(terms, (1, lane))
        for frame in range(len(y)):
            store(out, (frame, lane), load(y, (frame, lane)) * scale + shift)


@inlined
def _masked(vector: Any, counter: int, layout: Layout) -> Any:
    return dropped(vector, counter, layout.threshold) if layout.threshold else vector


@kernel
def gate_and_pool(y: Any, terms: Any, weights: Any, keys: Any, layout: Layout, pooled: Any) -> None:
    groups, channels, width = layout.bands // layout.window_bands, y.shape[2], layout.window_frames
    for task in prange(len(pooled)):
        lowest = np.int64(task) // groups * layout.bands + np.int64(task) % groups * layout.window_bands
        normalised, sums = _scratch(terms, layout), _scratch(terms, layout)
        linear = np.empty((len(sums), LANES), terms.dtype)
        for first in range(0, pooled.shape[1], WINDOWS):
            out = pooled[task, first : first + WINDOWS]
            start, frames = first * width, len(out) * width
            for row in range(lowest, lowest + layout.window_bands):
                _normalise(y[row, start : start + frames], terms, normalised)
                for lane in range(0, channels, LANES):
                    multiply(_whole_blocks(linear, frames), normalised, weights[lane // LANES], False)
                    bias, counter = load(terms, (2, lane)), keys[row] + start * channels + lane
                    for frame in range(frames):
                        gated = (load(linear, (frame, 0)) + bias) * sigmoid(load(normalised, (frame, lane)))
                        gated = _masked(gated, counter + frame * channels, layout)
                        store(sums, (frame, lane), gated + load(sums, (frame, lane)) if row > lowest else gated)
            _pool(sums, width, terms, out)


@inlined
def _pool(values: Any, width: int, terms: Any, out: Any) -> None:
    for window in range(len(out)):
        for lane in range(0, out.shape[1], LANES):
            summed = zeros(terms)
            for frame in range(window * width, (window + 1) * width):
                summed += load(values, (frame, lane))
            store(out, (window, lane), summed * load(terms, (3, lane)))


@inlined
def _unpool(grad: Any, width: int, terms: Any, out: Any) -> None:
    """Spread each window's gradient over its frames in `out`, with zeros for the frames that pooling cut off."""
    for lane in range(0, terms.shape[1], LANES):
        share = load(terms, (3, lane))
        for window in range(WINDOWS):
            vector = load(grad, (window, lane)) * share if window < len(grad) else zeros(terms)
            for frame in range(window * width, (window + 1) * width):
                store(out, (frame, lane), vector)


@inlined
def _add(array: Any, index: Any, vector: Any) -> None:
    store(array, index, load(array, index) + vector)


@kernel
def gate_gradients(
    y: Any, terms: Any, weights: Any, keys: Any, layout: Layout, grad_pooled: Any, grad: Any, sums: Any
) -> None:
    """Write the gradient of the normalised maps to `grad`. `weights` has the panels of the matrix and its transpose.

    Each task adds to its `sums`, (tasks, 3 + channels, channels): `grad`, `grad` times `y`, and the gradients of the
    linear layer's bias and weight.
    """
    groups, channels, width = layout.bands // layout.window_bands, y.shape[2], layout.window_frames
    for task in prange(len(sums)):
        normalised, grad_linear, grad_sum = _scratch(terms, layout), _scratch(terms, layout), _scratch(terms, layout)
        linear, own = np.empty((len(normalised), LANES), terms.dtype), sums[task]
        for row in range(np.int64(task) * len(y) // len(sums), (np.int64(task) + 1) * len(y) // len(sums)):
            group = row % layout.bands // layout.window_bands
            if group == groups:  # Pooling cut this row off.
                grad[row] = 0
                continue
            for start in range(0, y.shape[1], len(linear)):
                inputs, out = y[row, start : start + len(linear)], grad[row, start : start + len(linear)]
                frames = len(inputs)
                _normalise(inputs, terms, normalised)
                _unpool(grad_pooled[row // layout.bands * groups + group, start // width :], width, terms, grad_linear)
                for lane in range(0, channels, LANES):
                    multiply(_whole_blocks(linear, frames), normalised, weights[0, lane // LANES], False)
                    bias, counter, of_bias = load(terms, (2, lane)), keys[row] + start * channels + lane, zeros(terms)
                    for frame in range(frames):
                        gate = sigmoid(load(normalised, (frame, lane)))
                        passed = _masked(load(grad_linear, (frame, lane)), counter + frame * channels, layout) * gate
                        store(grad_linear, (frame, lane), passed)
                        store(grad_sum, (frame, lane), (passed - passed * gate) * (load(linear, (frame, 0)) + bias))
                        of_bias += passed
                    _add(own, (2, lane), of_bias)
                for lane in range(0, channels, LANES):
                    multiply(own[3:, lane:], grad_linear.T, normalised[:frames, lane:], True)
                    multiply(_whole_blocks(grad_sum, frames)[:, lane:], grad_linear, weights[1, lane // LANES], True)
                    alone = times_y = zeros(terms)
                    for frame in range(frames):
                        vector = load(grad_sum, (frame, lane))
                        store(out, (frame, lane), vector)
                        alone += vector
                        times_y += vector * load(inputs, (frame, lane))
                    _add(own, (0, lane), alone)
                    _add(own, (1, lane), times_y)


@kernel
def sums_and_squares(y: Any, sums: Any) -> None:
    """Add each row's sum and sum of squares over its frames to `sums`, (rows, 2, channels)."""
    rows, frames, channels = y.shape
    for row in prange(rows):
        for start in range(0, frames, WINDOWS):
            for lane in range(0, channels, LANES):
                alone = squared = zeros(y)
                for frame in range(start, min(start + WINDOWS, frames)):
                    vector = load(y, (row, frame, lane))
                    alone += vector
                    squared += vector * vector
                _add(sums, (row, 0, lane), alone)
                _add(sums, (row, 1, lane), squared)


@kernel
def through_norm(grad: Any, y: Any, terms: Any) -> None:
    """Replace `grad` by grad * terms[0] + y * terms[1] + terms[2]."""
    rows, frames, channels = y.shape
    for row in prange(rows):
        for frame in range(frames):
            for lane in range(0, channels, LANES):
                place = row, frame, lane
                offset = load(y, place) * load(terms, (1, lane)) + load(terms, (2, lane))
                store(grad, place, load(grad, place) * load(terms, (0, lane)) + offset)
