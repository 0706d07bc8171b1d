"""Mel magnitudes of one clip on a CPU, where PyTorch spends longer around the Fourier transform than in it."""

import numpy as np
import torch
from torch import Tensor

from mtl_sed.core.features import SAMPLES_TOGETHER, FeatureSettings, MelMagnitudes
from mtl_sed.nn.fast.kernels.compiling import HEIGHT, suits_kernels
from mtl_sed.nn.fast.kernels.products import panels
from mtl_sed.nn.fast.kernels.spectra import band_sums
from mtl_sed.nn.fast.kernels.vectors import LANES, widened


class FastMelMagnitudes(MelMagnitudes):
    def __init__(self, settings: FeatureSettings) -> None:
        super().__init__(settings)
        self._panels = panels(widened(self.filters.T))
        self._edges = np.array([(bins.start, bins.stop) for bins in self.passbands(LANES)])
        self._frames_together = HEIGHT * max(1, SAMPLES_TOGETHER // (settings.window_size * HEIGHT))

    def forward(self, waveform: Tensor) -> Tensor:
        if not (suits_kernels(waveform) and waveform.ndim == 1 and waveform.dtype == torch.float32):
            return super().forward(waveform)
        settings, size = self.settings, self._frames_together
        frames = self.centred(waveform).unfold(0, settings.window_size, settings.hop)
        mels = frames.new_zeros(len(frames) + -len(frames) % HEIGHT, len(self._panels) * LANES)
        for piece, out in zip(frames.split(size), mels.split(size), strict=True):
            spectra = torch.view_as_real(torch.fft.rfft(piece * self.window)).flatten(1)
            band_sums(spectra, self._panels, self._edges, settings.power == 1, out)
        mels = mels[: len(frames), : settings.bands].T.contiguous()
        return mels.sqrt_() if settings.power == 2 else mels
