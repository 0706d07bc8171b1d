"""The median filter. Unlike SciPy's it releases the GIL, so classes are searched side by side."""

import numba
import numpy as np

_kernel = numba.njit(cache=True, nogil=True, fastmath={"nnan", "nsz"})


@_kernel
def median_filter(values: np.ndarray, bounds: np.ndarray, length: int) -> np.ndarray:
    """Filter clips laid end to end, (frames,), mirroring each at its own ends. `length` must be odd."""
    medians, half = np.empty_like(values), length // 2
    window, rest = np.empty(length), np.empty(length + 1)  # both sorted; `rest` lacks the window's oldest value
    rest[0], rest[length] = -np.inf, np.inf
    for clip in range(len(bounds) - 1):
        first, frames = bounds[clip], bounds[clip + 1] - bounds[clip]
        padded = np.empty(frames + length)
        for place in range(len(padded)):
            phase = (place - half) % (2 * frames)
            padded[place] = values[first + min(phase, 2 * frames - 1 - phase)]
        window[:] = np.sort(padded[:length])
        for frame in range(frames):
            medians[first + frame] = window[half]
            oldest, newest = padded[frame], padded[frame + length]
            for i in range(length - 1):  # neither loop branches, so both vectorise
                lower, upper = window[i], window[i + 1]
                rest[i + 1] = lower if lower < oldest else upper
            for i in range(length):
                window[i] = max(rest[i], min(rest[i + 1], newest))
    return medians
