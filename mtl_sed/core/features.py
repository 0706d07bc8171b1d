"""Turning waveforms into mel magnitudes, and magnitudes into decibels."""

import math
from collections.abc import Callable
from functools import partial
from typing import Literal, Self

import torch
from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt, model_validator
from torch import Tensor

from mtl_sed.core.mel_filters import MelScale, mel_filters
from mtl_sed.core.settings import Settings

WINDOWS: dict[str, Callable[[int], Tensor]] = {
    "hamming": partial(torch.hamming_window, periodic=False),
    "hann": torch.hann_window,
}
BANDS_TOGETHER = 16
SAMPLES_TOGETHER = 2**18


class FeatureSettings(Settings):
    sample_rate: PositiveInt
    clip_seconds: PositiveFloat
    window: Literal["hamming", "hann"]
    window_size: PositiveInt
    hop: PositiveInt
    bands: PositiveInt
    lowest_hz: NonNegativeFloat
    highest_hz: PositiveFloat
    power: Literal[1, 2]  # whether a band sums magnitudes or their squares
    mel_scale: MelScale
    db_range: tuple[float, float]

    @model_validator(mode="after")
    def _check(self) -> Self:
        if not self.lowest_hz < self.highest_hz <= self.sample_rate / 2:
            raise ValueError("highest_hz must lie above lowest_hz, and at most at half the sample_rate")
        if self.window_size > self.clip_samples:
            raise ValueError("window_size is longer than clip_seconds")
        if self.db_range[0] >= self.db_range[1]:
            raise ValueError("db_range must be [lowest, highest]")
        return self

    @property
    def clip_samples(self) -> int:
        return round(self.clip_seconds * self.sample_rate)

    @property
    def clip_frames(self) -> int:
        return self.clip_samples // self.hop + 1

    @property
    def hop_seconds(self) -> float:
        return self.hop / self.sample_rate


def frames_covering(seconds: float, frame_seconds: float) -> int:
    """Return how many frames it takes to cover this many seconds of audio."""
    return max(1, math.ceil(seconds / frame_seconds - 1e-4))


class MelMagnitudes(torch.nn.Module):
    """torchaudio's MelSpectrogram, without its complex `abs` and its products with the filters' zeros."""

    window: Tensor
    filters: Tensor  # (bands, frequencies)

    def __init__(self, settings: FeatureSettings) -> None:
        super().__init__()
        self.settings = settings
        bins, band = settings.window_size // 2 + 1, (settings.lowest_hz, settings.highest_hz)
        filters = mel_filters(bins, settings.bands, *band, settings.sample_rate, settings.mel_scale)
        self.register_buffer("window", WINDOWS[settings.window](settings.window_size))
        self.register_buffer("filters", filters)
        self._passbands = self.passbands(BANDS_TOGETHER)

    def passbands(self, bands: int) -> list[slice]:
        """Split the mel bands into groups of `bands`, and return the frequency bins that each group lets through."""
        passed = [group.any(0).nonzero().flatten().tolist() or [0] for group in self.filters.split(bands)]
        return [slice(bins[0], bins[-1] + 1) for bins in passed]

    def forward(self, waveform: Tensor) -> Tensor:
        """(..., samples), zero-padded or cut to one clip -> (..., bands, frames)."""
        spectrum = self.powers(self.centred(waveform))
        if self.settings.power == 1:
            spectrum = spectrum.sqrt_()
        groups = zip(self.filters.split(BANDS_TOGETHER), self._passbands, strict=True)
        mels = torch.cat([filters[:, bins] @ spectrum[..., bins, :] for filters, bins in groups], -2)
        return mels.sqrt() if self.settings.power == 2 else mels

    def centred(self, waveform: Tensor) -> Tensor:
        """Pad or cut the waveform to one clip, and mirror half a window at each end.

        PyTorch's own reflection padding is slower on a CPU.
        """
        clip = torch.nn.functional.pad(waveform, (0, self.settings.clip_samples - waveform.shape[-1]))
        half = self.settings.window_size // 2
        return torch.cat([clip[..., 1 : half + 1].flip(-1), clip, clip[..., -half - 1 : -1].flip(-1)], -1)

    def powers(self, waveform: Tensor) -> Tensor:
        """(..., samples) -> (..., frequencies, frames)."""
        frames = waveform.unfold(-1, self.settings.window_size, self.settings.hop)
        powers = frames.new_empty(*frames.shape[:-1], self.filters.shape[1])
        # A CPU works in pieces that stay in its cache, and whose memory the allocator reuses.
        size = max(1, SAMPLES_TOGETHER // self.settings.window_size) if frames.is_cpu else frames.shape[-2]
        for piece, out in zip(frames.split(size, -2), powers.split(size, -2), strict=True):
            squares = torch.view_as_real(torch.fft.rfft(piece * self.window)).square_()
            torch.add(squares[..., 0], squares[..., 1], out=out)
        return powers.mT


def as_stored(magnitudes: Tensor) -> Tensor:
    """Convert magnitudes to the cache's half precision, which is what a network is trained and tested on."""
    return magnitudes.clamp(max=torch.finfo(torch.float16).max).half()


def decibels(magnitudes: Tensor, db_range: tuple[float, float]) -> Tensor:
    lowest, highest = (10 ** (db / 20) for db in db_range)
    return 20 * magnitudes.float().clamp(lowest, highest).log10()


def spectrogram(samples: Tensor, settings: FeatureSettings) -> Tensor:
    """Return the mels of at most one clip for plotting: (bands, frames) in decibels, without padding."""
    frames = frames_covering(len(samples) / settings.sample_rate, settings.hop_seconds)
    return decibels(MelMagnitudes(settings)(samples)[:, :frames], settings.db_range)
