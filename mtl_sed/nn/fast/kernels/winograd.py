"""A 3 by 3 convolution with Winograd's F(4, 3) along time (Lavin and Gray, 2016), on the CPU.

Four frames cost six products, not twelve. Each row's kernel is mixed from `bases` and transformed in the cache.

    maps    (clips, bands, frames, channels)
    tiles   (clips, bands, blocks of input channels, POINTS, tiles of frames, channels of a block)
    bases   (panels of output channels, 3 bands, blocks, channels of a block, kernels, 3 frames, LANES)
    shares  (clips, bands, kernels)
"""

from typing import Any

import numpy as np
from numba import prange

from mtl_sed.nn.fast.kernels.compiling import inlined, kernel, unravelled
from mtl_sed.nn.fast.kernels.products import linear_map, multiply
from mtl_sed.nn.fast.kernels.vectors import LANES, load, store, total, zeros

FRAMES, POINTS = 4, 6  # of a tile, before and after the transform
INPUT = np.array(
    [
        [4, 0, -5, 0, 1, 0],
        [0, -4, -4, 1, 1, 0],
        [0, 4, -4, -1, 1, 0],
        [0, -2, -1, 2, 1, 0],
        [0, 2, -1, -2, 1, 0],
        [0, 4, 0, -5, 0, 1],
    ],
    float,
)
KERNEL = np.array([[6, 0, 0], [-4, -4, -4], [-4, 4, -4], [1, 2, 4], [1, -2, 4], [0, 0, 24]]) / 24
OUTPUT = np.array([[1, 1, 1, 1, 1, 0], [0, 1, -1, 2, -2, 0], [0, 1, 1, 4, 4, 0], [0, 1, -1, 8, -8, 1]], float)
_from_inputs, _from_taps, _to_outputs = linear_map(INPUT), linear_map(KERNEL), linear_map(OUTPUT)
_to_taps, _from_outputs = linear_map(KERNEL.T), linear_map(OUTPUT.T)


@inlined
def _frames(row: Any, first: int, channel: int) -> Any:
    """Load six consecutive frames from `first` on, with zeros beyond the row's ends."""

    def frame(index: int) -> Any:
        return load(row, (index, channel)) if 0 <= index < len(row) else zeros(row)

    return frame(first), frame(first + 1), frame(first + 2), frame(first + 3), frame(first + 4), frame(first + 5)


@inlined
def _points(array: Any, row: int) -> Any:
    def point(index: int) -> Any:
        return load(array, (index, row, 0))

    return point(0), point(1), point(2), point(3), point(4), point(5)


@inlined
def _store_points(array: Any, row: int, lane: int, points: Any) -> None:
    for point in range(POINTS):
        store(array, (point, row, lane), points[point])


@kernel
def transform(maps: Any, tiles: Any, are_outputs: bool) -> None:
    """Transform a convolution's inputs, or the gradient of its outputs, into `tiles`."""
    clips, bands, blocks, _, count, depth = tiles.shape
    for task in prange(clips * bands * blocks):
        clip, band, block = unravelled(task, bands, blocks)
        row, out = maps[clip, band], tiles[clip, band, block]
        for tile in range(count):
            for lane in range(0, depth, LANES):
                frames = _frames(row, FRAMES * tile - 1, block * depth + lane)
                _store_points(out, tile, lane, _from_outputs(frames[1:5]) if are_outputs else _from_inputs(frames))


@inlined
def _mix(bases: Any, shares: Any, backwards: bool, mixed: Any) -> None:
    """Mix and transform a kernel: (channels, kernels, 3 frames, LANES) and (kernels,) -> (POINTS, channels, LANES)."""
    first = 2 if backwards else 0
    for channel in range(len(bases)):
        before = own = after = zeros(bases)
        for basis in range(len(shares)):
            before += load(bases, (channel, basis, first, 0)) * shares[basis]
            own += load(bases, (channel, basis, 1, 0)) * shares[basis]
            after += load(bases, (channel, basis, 2 - first, 0)) * shares[basis]
        _store_points(mixed, channel, 0, _from_taps((before, own, after)))


@kernel
def convolve(tiles: Any, bases: Any, shares: Any, backwards: bool, out: Any) -> None:
    """Convolve the tiles into `out`. If `backwards`, kernels are flipped, and mixed by the source band's shares."""
    clips, bands, blocks, _, count, depth = tiles.shape
    for task in prange(clips * bands * len(bases)):
        clip, band, panel = unravelled(task, bands, len(bases))
        mixed, sums = np.empty((POINTS, depth, LANES), out.dtype), np.empty((POINTS, count, LANES), out.dtype)
        lowest = max(band - 1, 0)
        for source in range(lowest, min(band + 2, bands)):
            tap, mixer = (band - source + 1, source) if backwards else (source - band + 1, band)
            for block in range(blocks):
                _mix(bases[panel, tap, block], shares[clip, mixer], backwards, mixed)
                for point in range(POINTS):
                    multiply(sums[point], tiles[clip, source, block, point], mixed[point], source > lowest or block > 0)
        row = out[clip, band]
        for tile in range(count):
            frames = _to_outputs(_points(sums, tile))
            for frame in range(FRAMES):
                if FRAMES * tile + frame < len(row):
                    store(row, (FRAMES * tile + frame, panel * LANES), frames[frame])


@inlined
def _unmix(grad_mixed: Any, bases: Any, shares: Any, grad_bases: Any, grad_shares: Any) -> None:
    """The adjoint of `_mix` going backwards. It adds to `grad_bases`, and overwrites `grad_mixed`."""
    for channel in range(len(bases)):
        taps = _to_taps(_points(grad_mixed, channel))
        for tap in range(3):
            store(grad_mixed, (2 - tap, channel, 0), taps[tap])
    for basis in range(len(shares)):
        products, share = zeros(bases), shares[basis]
        for channel in range(len(bases)):
            of_channel = zeros(bases)
            for tap in range(3):
                place, grad = (channel, basis, tap, 0), load(grad_mixed, (tap, channel, 0))
                store(grad_bases, place, load(grad_bases, place) + grad * share)
                of_channel += load(bases, place) * grad
            products += of_channel
        grad_shares[basis] = total(products)


@kernel
def kernel_gradients(tiles: Any, grad_tiles: Any, bases: Any, shares: Any, grad_bases: Any, grad_shares: Any) -> None:
    """Compute the gradients of the bases and shares. The tiles and bases are those of `convolve` with `backwards`.

    The blocks of `grad_tiles` are the panels. A task takes a piece of the bases over some of the rows, and adds to its
    own part of each gradient, so that no result depends on the number of threads. `grad_bases` is (sets of rows, ...),
    and `grad_shares` (pieces, ...).
    """
    clips, bands, _, _, _, depth = tiles.shape
    sets, pieces = len(grad_bases), len(grad_shares)
    for task in prange(sets * pieces):
        _, own_set, piece = unravelled(task, sets, pieces)
        block, panel, tap = unravelled(piece, len(bases), 3)
        grad_mixed = np.empty((POINTS, depth, LANES), bases.dtype)
        own, grad_own = bases[panel, tap, block], grad_bases[own_set, panel, tap, block]
        for row in range(own_set * clips * bands // sets, (own_set + 1) * clips * bands // sets):
            clip, source = divmod(row, bands)
            if 0 <= source + tap - 1 < bands:
                inputs, grads = tiles[clip, source, block], grad_tiles[clip, source + tap - 1, panel]
                for point in range(POINTS):
                    multiply(grad_mixed[point], inputs[point].T, grads[point], False)
                _unmix(grad_mixed, own, shares[clip, source], grad_own, grad_shares[piece, clip, source])
