"""Resampling frames from one frame rate to another."""

import math

import numpy as np


def regridded(
    values: np.ndarray, seconds: float, frames: int, frame_seconds: float, first_centre: float | None = None
) -> np.ndarray:
    """Resample (frames that are `seconds` apart, columns) to (frames, columns), in float32.

    Finer frames are interpolated linearly. A coarser one takes a triangular mean, so that it misses no short sound.
    Input and output both start at time 0, unless `first_centre` gives the time of the first input frame's middle.
    """
    first_centre = seconds / 2 if first_centre is None else first_centre
    places = (((np.arange(frames) + 0.5) * frame_seconds - first_centre) / seconds).round(6).clip(0, len(values) - 1)
    reach = max(1, frame_seconds / seconds)
    total, weight = np.zeros((frames, values.shape[1]), np.float32), np.zeros((frames, 1), np.float32)
    for step in range(1 - math.ceil(reach), math.ceil(reach) + 1):
        near = places.astype(int) + step
        share = (1 - abs(near - places) / reach).clip(0).astype(np.float32)[:, None]
        total += share * values.take(near, 0, mode="clip")
        weight += share
    total /= weight
    return total
