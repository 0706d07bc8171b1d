"""Finding the channels that a miswired cable has inverted, which would cancel the others in a mean."""

import numpy as np

INVERTED = -0.9  # a correlation at which the mean of two channels has lost 13 dB
STRIDE = 13  # the first look takes one sample in this many, and is all that ordinary audio needs
FEWEST_FRAMES = 128  # fewer may be opposite by chance


def inverted_channels(channels: np.ndarray) -> set[int]:
    """Return the channels of (frames, channels) that are inverted copies of an earlier one, and should be negated.

    Differences between samples are compared, and not the samples, so that DC offsets and their drift do not count.
    """
    inverted: set[int] = set()
    if channels.shape[1] == 1 or len(channels) < FEWEST_FRAMES:
        return inverted
    changes = np.diff(channels[::STRIDE].T.astype(np.float64, order="C"))
    products = changes @ changes.T
    sizes = np.sqrt(products.diagonal())
    correlations = products / np.maximum(np.outer(sizes, sizes), np.finfo(float).tiny)
    for channel in range(1, len(correlations)):
        likest = int(np.abs(correlations[channel, :channel]).argmax())
        sign = -1.0 if likest in inverted else 1.0
        if sign * correlations[channel, likest] < INVERTED and _is_inverse(
            sign * channels[:, likest], channels[:, channel]
        ):
            inverted.add(channel)
    return inverted


def _is_inverse(first: np.ndarray, second: np.ndarray) -> bool:
    """Return whether the two channels are opposite in sign, and no delay between them explains that better.

    A tone may reach spaced microphones half a period apart, which looks like an inversion.
    """
    first, second = (np.subtract(one[STRIDE:], one[:-STRIDE], dtype=np.float64) for one in (first, second))
    size = 2 ** len(first).bit_length()
    by_delay = np.fft.irfft(np.fft.rfft(first, size) * np.fft.rfft(second, size).conj(), size)
    is_opposite = by_delay[0] < INVERTED * np.linalg.norm(first) * np.linalg.norm(second)
    return bool(is_opposite and -by_delay[0] > by_delay.max())
