"""A max block after its convolution: the norm, the ReLU and the pooling in one pass.

    maps    (clips, bands, frames, channels)
    terms   (3, channels): the sign of the norm's scale, its size, and the norm's shift
    window  (bands, frames)

The norm and the ReLU keep the order of values, or for a negative scale reverse it. So only each window's winner
goes through them.
"""

from typing import Any

from numba import prange

from mtl_sed.nn.fast.kernels.compiling import inlined, kernel, unravelled
from mtl_sed.nn.fast.kernels.vectors import LANES, load, store, where_above, zeros


@inlined
def _highest(y: Any, sign: Any, window: tuple[int, int], clip: int, band: int, frame: int, lane: int) -> Any:
    """Return the maximum of the values times `sign`, in the pooling window of this output band and frame."""
    best = load(y, (clip, band * window[0], frame * window[1], lane)) * sign
    for row in range(band * window[0], (band + 1) * window[0]):
        for column in range(frame * window[1], (frame + 1) * window[1]):
            value = load(y, (clip, row, column, lane)) * sign
            best = where_above(value, best, value, best)
    return best


@kernel
def pool(y: Any, terms: Any, window: tuple[int, int], pooled: Any) -> None:
    clips, bands, frames, channels = pooled.shape
    for task in prange(clips * bands):
        clip, band, _ = unravelled(task, bands, 1)
        for frame in range(frames):
            for lane in range(0, channels, LANES):
                best = _highest(y, load(terms, (0, lane)), window, clip, band, frame, lane)
                normalised, zero = best * load(terms, (1, lane)) + load(terms, (2, lane)), zeros(terms)
                store(pooled, (clip, band, frame, lane), where_above(normalised, zero, normalised, zero))


@kernel
def unpool(y: Any, terms: Any, window: tuple[int, int], grad_pooled: Any, grad: Any, sums: Any) -> None:
    """Write the normalised maps' gradient to `grad`, wherever a window lies. At a tie the first value gets it.

    The sums of `grad`, and of `grad` times `y`, are added to `sums`, (clips * pooled bands, 2, channels).
    """
    clips, bands, frames, channels = grad_pooled.shape
    for task in prange(clips * bands):
        clip, band, _ = unravelled(task, bands, 1)
        own = sums[task]
        for frame in range(frames):
            for lane in range(0, channels, LANES):
                sign, zero = load(terms, (0, lane)), zeros(terms)
                best = _highest(y, sign, window, clip, band, frame, lane)
                normalised = best * load(terms, (1, lane)) + load(terms, (2, lane))
                unclaimed = where_above(normalised, zero, load(grad_pooled, (clip, band, frame, lane)), zero)
                store(own, (0, lane), load(own, (0, lane)) + unclaimed)
                store(own, (1, lane), load(own, (1, lane)) + unclaimed * best * sign)
                for row in range(band * window[0], (band + 1) * window[0]):
                    for column in range(frame * window[1], (frame + 1) * window[1]):
                        place = clip, row, column, lane
                        claimed = where_above(best, load(y, place) * sign, zero, unclaimed)
                        store(grad, place, claimed)
                        unclaimed = unclaimed - claimed
