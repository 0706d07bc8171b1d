"""The elementwise parts of a gated block, each as one pass over memory on the CPU.

Maps are (clips, bands, frames * channels). A row is taken a stretch at a time, beside each channel's terms repeated to
that length, so that the loops are long enough to vectorise. bfloat16 arrives as uint16, and is computed in float32.
Sums are kept for each row, so that no result depends on the number of threads.
"""

import math
from typing import Any

import numba
import numpy as np
from numba import prange, types
from numba.extending import overload

F32, U32, U64 = np.float32, np.uint32, np.uint64
OPTIONS: dict[str, Any] = {"error_model": "numpy", "fastmath": {"contract"}, "cache": True}
_loop, _kernel = numba.njit(**OPTIONS), numba.njit(parallel=True, nogil=True, **OPTIONS)


def _load(stored: Any) -> Any:
    """A stored value as a float."""


def _store(array: Any, index: Any, value: Any) -> None:
    """Rounds to the array's type."""


def _sigmoid(x: Any) -> Any:
    """Within the rounding of its type."""


@overload(_load)
def _load_for(stored):  # type: ignore[no-untyped-def]
    if stored == types.uint16:
        return lambda stored: U32(U32(stored) << 16).view(F32)
    return lambda stored: stored


@overload(_store)
def _store_for(array, index, value):  # type: ignore[no-untyped-def]
    def as_it_is(array, index, value):  # type: ignore[no-untyped-def]
        array[index] = value

    def to_nearest_even(array, index, value):  # type: ignore[no-untyped-def]
        bits = F32(value).view(U32)
        array[index] = U32(bits + U32(0x7FFF) + ((bits >> 16) & 1)) >> 16 if value == value else 0x7FC0

    return to_nearest_even if array.dtype == types.uint16 else as_it_is


@overload(_sigmoid, jit_options={"error_model": "numpy", "fastmath": {"contract"}})
def _sigmoid_for(x):  # type: ignore[no-untyped-def]
    def vectorisable(x):  # type: ignore[no-untyped-def]
        """exp(-x) as 2^whole times a Taylor series, since a call to the C library would keep the loop scalar."""
        power = F32(60) if x < -60 else F32(-60) if x > 60 else -x
        whole = np.rint(power * F32(1 / math.log(2)))
        rest, series = power - whole * F32(math.log(2)), F32(1 / 720)
        for coefficient in (F32(1 / 120), F32(1 / 24), F32(1 / 6), F32(1 / 2), F32(1), F32(1)):
            series = series * rest + coefficient
        return F32(1) / (F32(1) + series * U32(U32(np.int32(whole) + 127) << 23).view(F32))

    return vectorisable if x == types.float32 else lambda x: 1 / (1 + math.exp(-x))


@_loop
def _scrambled(counter: int) -> Any:
    """32 random bits from a number (Wellons's lowbias32), so that the backward pass can draw a mask again."""
    bits = U32(counter)
    bits = U32(U32(bits ^ (bits >> 16)) * U32(0x7FEB352D))
    bits = U32(U32(bits ^ (bits >> 15)) * U32(0x846CA68B))
    return U32(bits ^ (bits >> 16))


@_loop
def _add_gated(total: Any, y: Any, linear: Any, terms: Any, key: int, dropped: int) -> None:
    scale, shift, bias, zero = terms[0], terms[1], terms[2], total.dtype.type(0)
    for i in range(len(y)):
        gated = (_load(linear[i]) + bias[i]) * _sigmoid(_load(y[i]) * scale[i] + shift[i])
        total[i] += gated if _scrambled(key + i) >= U32(dropped) else zero


@_kernel
def gate_and_pool(
    y: Any, linear: Any, terms: Any, pooled: Any, pooling: tuple[int, int], channels: int, keys: Any, dropped: int
) -> None:
    """`terms` holds the norm's scale and shift, the linear layer's bias, and what turns a window's sum into its mean.

    A value is dropped if the random bits from its row's key and its place are under `dropped`.
    """
    clips, bands, length = pooled.shape
    stretch, windows = terms.shape[1], _windows(terms.shape[1], pooling[1], channels)
    for row in prange(clips * bands):
        clip, band, totals = np.int64(row) // bands, np.int64(row) % bands, np.empty((2, stretch), terms.dtype)
        for first in range(0, length * pooling[1], stretch):
            stop = min(first + stretch, length * pooling[1])
            totals.fill(0)
            for source in range(band * pooling[0], (band + 1) * pooling[0]):
                inputs = y[clip, source, first:stop], linear[clip, source, first:stop]
                _add_gated(totals[0], inputs[0], inputs[1], terms, keys[clip, source] + first, dropped)
            part = pooled[clip, band, first // pooling[1] : stop // pooling[1]]
            _pool(totals[0], totals[1], windows, pooling[1], terms[3, 0], part)


@_loop
def _windows(stretch: int, frames: int, channels: int) -> Any:
    """The place of each value of a stretch once it is pooled in time. Loops over a few channels would not vectorise."""
    places = np.empty(stretch, U32)
    for i in range(stretch):
        places[i] = i // (frames * channels) * channels + i % channels
    return places


@_loop
def _pool(values: Any, sums: Any, windows: Any, frames: int, share: Any, pooled: Any) -> None:
    for i in range(len(pooled) * frames if frames > 1 else 0):
        sums[windows[i]] += values[i]
    sums = sums if frames > 1 else values
    for i in range(len(pooled)):
        _store(pooled, i, sums[i] * share)


@_loop
def _unpool(pooled: Any, windows: Any, frames: int, share: Any, spread: Any) -> None:
    spread[len(pooled) * frames :] = 0  # what pooling cut off
    if frames > 1:
        for i in range(len(pooled) * frames):
            spread[i] = _load(pooled[windows[i]]) * share
    else:
        for i in range(len(pooled)):
            spread[i] = _load(pooled[i]) * share


@_loop
def _gradients(spread: Any, y: Any, linear: Any, direct: Any, terms: Any, sums: Any, key: int, dropped: int) -> None:
    scale, shift, bias, zero, one = terms[0], terms[1], terms[2], sums.dtype.type(0), sums.dtype.type(1)
    gates = sums[3]
    for i in range(len(y)):
        gates[i] = _sigmoid(_load(y[i]) * scale[i] + shift[i])
    of_linear, of_gate, times_y = sums[0], sums[1], sums[2]
    for i in range(len(y)):
        grad_linear = gates[i] * (spread[i] if _scrambled(key + i) >= U32(dropped) else zero)
        gates[i] = grad_linear * (_load(linear[i]) + bias[i]) * (one - gates[i])
        _store(linear, i, grad_linear)
        of_linear[i] += grad_linear
    for i in range(len(y)):
        _store(direct, i, gates[i])
        of_gate[i] += gates[i]
        times_y[i] += gates[i] * _load(y[i])


@_kernel
def gate_gradients(
    y: Any,
    linear: Any,
    terms: Any,
    grad_pooled: Any,
    pooling: tuple[int, int],
    channels: int,
    keys: Any,
    dropped: int,
    direct: Any,
    sums: Any,
) -> None:
    """Replaces `linear` by its gradient. `direct` gets the gradient that reaches the normalised map through the gate.

    `sums`, (clips, bands, 3, channels), is for partial sums of those two, and of `direct` times `y`.
    """
    clips, bands, length = y.shape
    groups, stretch = -(-bands // pooling[0]), terms.shape[1]
    windows = _windows(stretch, pooling[1], channels)
    for row in prange(clips * groups):
        clip, group = np.int64(row) // groups, np.int64(row) % groups
        spread, lanes = np.zeros(stretch, terms.dtype), np.zeros((4, stretch), terms.dtype)
        for first in range(0, length, stretch):
            stop = first + stretch
            if group < grad_pooled.shape[1]:
                part = grad_pooled[clip, group, first // pooling[1] : stop // pooling[1]]
                _unpool(part, windows, pooling[1], terms[3, 0], spread)
            for band in range(group * pooling[0], min((group + 1) * pooling[0], bands)):
                maps = y[clip, band, first:stop], linear[clip, band, first:stop], direct[clip, band, first:stop]
                _gradients(spread, maps[0], maps[1], maps[2], terms, lanes, keys[clip, band] + first, dropped)
        _sum_by_channel(lanes, sums[clip, group])


@_loop
def _sum_by_channel(lanes: Any, sums: Any) -> None:
    sums.fill(0)
    for term in range(len(sums)):
        total = sums[term]
        for start in range(0, lanes.shape[1], len(total)):
            for channel in range(len(total)):
                total[channel] += lanes[term, U64(start + channel)]


@_loop
def _add_powers(y: Any, sums: Any, squares: Any) -> None:
    for i in range(len(y)):
        sums[i] += _load(y[i])
        squares[i] += _load(y[i]) * _load(y[i])


@_kernel
def sums_and_squares(y: Any, stretch: int, sums: Any) -> None:
    """Of each row and channel, into (clips, bands, 2, channels)."""
    clips, bands, length = y.shape
    for row in prange(clips * bands):
        clip, band, lanes = np.int64(row) // bands, np.int64(row) % bands, np.zeros((2, stretch), sums.dtype)
        for first in range(0, length, stretch):
            _add_powers(y[clip, band, first : first + stretch], lanes[0], lanes[1])
        _sum_by_channel(lanes, sums[clip, band])


@_loop
def _affine(grad: Any, y: Any, terms: Any) -> None:
    scale, slope, intercept = terms[0], terms[1], terms[2]
    for i in range(len(y)):
        _store(grad, i, _load(grad[i]) * scale[i] + (_load(y[i]) * slope[i] + intercept[i]))


@_kernel
def through_norm(grad: Any, y: Any, terms: Any) -> None:
    """In place, grad * scale + y * slope + intercept."""
    clips, bands, length = y.shape
    for row in prange(clips * bands):
        clip, band = np.int64(row) // bands, np.int64(row) % bands
        for first in range(0, length, terms.shape[1]):
            stop = first + terms.shape[1]
            _affine(grad[clip, band, first:stop], y[clip, band, first:stop], terms)
