"""Waveforms to mel magnitudes, and those to decibels."""

import math
from functools import partial
from typing import Literal, Self

import torch
import torchaudio
from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt, model_validator
from torch import Tensor

from mtl_sed.settings import Settings

WINDOWS = {"hamming": partial(torch.hamming_window, periodic=False), "hann": torch.hann_window}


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
    mel_scale: Literal["htk", "slaney"]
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
    """How many frames hold some of the audio."""
    return max(1, math.ceil(seconds / frame_seconds - 1e-4))


class MelMagnitudes(torch.nn.Module):
    def __init__(self, settings: FeatureSettings) -> None:
        super().__init__()
        self.settings = settings
        self.transform = torchaudio.transforms.MelSpectrogram(
            settings.sample_rate,
            n_fft=settings.window_size,
            hop_length=settings.hop,
            f_min=settings.lowest_hz,
            f_max=settings.highest_hz,
            n_mels=settings.bands,
            window_fn=WINDOWS[settings.window],
            power=settings.power,
            mel_scale=settings.mel_scale,
            norm="slaney" if settings.mel_scale == "slaney" else None,
        )

    def forward(self, waveform: Tensor) -> Tensor:
        """(..., samples), zero-padded or cut to one clip -> (..., bands, frames)."""
        waveform = torch.nn.functional.pad(waveform, (0, self.settings.clip_samples - waveform.shape[-1]))
        mels = self.transform(waveform)
        return mels.sqrt() if self.settings.power == 2 else mels


def decibels(magnitudes: Tensor, db_range: tuple[float, float]) -> Tensor:
    lowest, highest = (10 ** (db / 20) for db in db_range)
    return 20 * magnitudes.float().clamp(lowest, highest).log10()
