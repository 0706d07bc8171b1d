"""Augmentations of mels, which are linear magnitudes, that leave the labels as they are."""

from typing import Self

import torch
from pydantic import NonNegativeFloat, NonNegativeInt, PositiveInt, model_validator
from torch import Tensor

from mtl_sed.core.parts import unless_empty
from mtl_sed.core.settings import Settings


class BandShift(Settings):
    """Move each clip's spectrum up or down, as a change of pitch does. The edge band fills the space."""

    bins: NonNegativeFloat  # the largest shift, up or down
    # A shift by part of a band averages neighbours, which smooths noise. A network may then fail on unsmoothed audio.
    whole_bands: bool = unless_empty(bool)

    def __call__(self, mels: Tensor) -> Tensor:
        """(clips, bins, frames) -> the same shape."""
        if not self.bins:
            return mels
        clips, bins, _ = mels.shape
        shifts = self.bins * (2 * torch.rand(clips, 1, device=mels.device) - 1)
        shifts = shifts.round() if self.whole_bands else shifts
        places = (torch.arange(bins, device=mels.device) + shifts).clamp(0, bins - 1)
        rows = torch.arange(clips, device=mels.device)[:, None]
        return mels[rows, places.floor().long()].lerp_(mels[rows, places.ceil().long()], places.frac()[..., None])


class FilterAugment(Settings):
    """Step FilterAugment (Nam et al., 2022): cut each clip's spectrum into bands, and give each a random gain."""

    db: tuple[float, float]
    bands: tuple[PositiveInt, PositiveInt]  # the fewest and the most
    narrowest: PositiveInt  # mel bins

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.bands[0] > self.bands[1]:
            raise ValueError("bands must be [fewest, most]")
        return self

    def __call__(self, mels: Tensor) -> Tensor:
        """(clips, bins, frames) -> the same shape."""
        clips, bins, _ = mels.shape
        most, device = self.bands[1], mels.device
        counts = torch.randint(self.bands[0], most + 1, (clips, 1), device=device)
        counts = counts.clamp(max=max(1, bins // self.narrowest))
        # Share out the bins that are left once every band has its minimum. Unused edges lie past the top.
        edge_numbers = torch.arange(1, most, device=device)
        spare = (torch.rand(clips, most - 1, device=device) * (bins - counts * self.narrowest + 1)).long()
        edges = spare.where(edge_numbers < counts, bins).sort().values + edge_numbers * self.narrowest
        band_of_bin = (torch.arange(bins, device=device)[:, None] >= edges[:, None]).sum(-1)
        db = self.db[0] + (self.db[1] - self.db[0]) * torch.rand(clips, most, device=device)
        return mels * (10 ** (db / 20)).gather(1, band_of_bin)[..., None]


class Noise(Settings):
    """Add noise to each clip's mels, as a power, at a random signal-to-noise ratio."""

    snr_db: tuple[float, float]

    def __call__(self, mels: Tensor) -> Tensor:
        """(clips, bins, frames) -> the same shape."""
        lowest, highest = self.snr_db
        snr_db = lowest + (highest - lowest) * torch.rand(len(mels), 1, 1, device=mels.device)
        level = mels.square().mean((1, 2), keepdim=True).sqrt() * 10 ** (-snr_db / 20)
        return mels.hypot(level * torch.randn_like(mels))


class SpecAugment(Settings):
    """Set random stretches of time and of frequency to the clip's mean level in decibels."""

    masks: PositiveInt  # along each axis
    frames: NonNegativeInt  # the widest mask in time, in input frames
    bins: NonNegativeInt

    def __call__(self, mels: Tensor) -> Tensor:
        """(clips, bins, frames) -> the same shape."""
        audible = mels > 0
        log_mean = mels.log().where(audible, 0).sum((1, 2), keepdim=True) / audible.sum((1, 2), keepdim=True).clamp(
            min=1
        )
        masked = self._stripes(mels, 1, self.bins)[:, :, None] | self._stripes(mels, 2, self.frames)[:, None]
        return torch.where(masked & audible, log_mean.exp(), mels)

    def _stripes(self, mels: Tensor, axis: int, widest: int) -> Tensor:
        size, shape = mels.shape[axis], (len(mels), self.masks, 1)
        widths = torch.randint(min(widest, size) + 1, shape, device=mels.device)
        firsts = (torch.rand(shape, device=mels.device) * (size - widths + 1)).long()
        positions = torch.arange(size, device=mels.device)
        return ((positions >= firsts) & (positions < firsts + widths)).any(1)
