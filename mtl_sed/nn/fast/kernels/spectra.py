"""Summing a Fourier transform into mel bands, a few frames at a time, so that intermediate values stay in the cache."""

from typing import Any

import numpy as np

from mtl_sed.nn.fast.kernels.compiling import HEIGHT, serial_kernel
from mtl_sed.nn.fast.kernels.products import multiply
from mtl_sed.nn.fast.kernels.vectors import LANES


@serial_kernel
def band_sums(spectra: Any, filters: Any, passbands: Any, are_magnitudes: bool, out: Any) -> None:
    """Sum (frames, each frequency's real and imaginary part) into `out`, (frames, bands), in whole blocks of frames.

    `filters` is in panels, and each panel is zero outside the frequencies in its row of `passbands`.
    """
    levels = np.zeros((HEIGHT, spectra.shape[1] // 2), out.dtype)
    for first in range(0, len(spectra), HEIGHT):
        for row in range(min(HEIGHT, len(spectra) - first)):
            parts, level = spectra[first + row], levels[row]
            for index in range(len(level)):
                power = parts[2 * index] * parts[2 * index] + parts[2 * index + 1] * parts[2 * index + 1]
                level[index] = np.sqrt(power) if are_magnitudes else power
        for panel, (start, stop) in enumerate(passbands):
            sums = out[first : first + HEIGHT, panel * LANES :]
            multiply(sums, levels[:, start:], filters[panel, start:stop], False)
