"""Augmentations of a whole batch, on its device. Mels are linear magnitudes, and labels move with them."""

from typing import Annotated, Self

import torch
from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt, model_validator
from torch import Tensor

from mtl_sed.batch import Batch, Targets
from mtl_sed.labels import LABEL_KINDS
from mtl_sed.settings import Probability, Settings


class Shift(Settings):
    """Rotate each clip in time by a whole number of output frames, so that its labels stay exact."""

    deviation: NonNegativeFloat  # input frames

    def __call__(self, batch: Batch, stride: int) -> Batch:
        clips, frames = batch.audible.shape
        device = batch.mels.device
        shifts = (torch.randn(clips, 1, device=device) * self.deviation / stride).round().long()
        origins = (torch.arange(frames, device=device) - shifts) % frames
        input_origins = (origins[..., None] * stride + torch.arange(stride, device=device)).flatten(1)
        mels = batch.mels.clone()  # the input frames that pooling discards stay where they are
        mels[..., : frames * stride] = batch.mels.take_along_dim(input_origins[:, None], 2)
        targets = {
            task: labels._replace(frames=labels.frames.take_along_dim(origins[..., None], 1))
            for task, labels in batch.targets.items()
        }
        return Batch(mels, batch.audible.gather(1, origins), batch.kinds, targets)


class Stretch(Settings):
    """Play each clip as a loop, from a random place and at a random speed, with its labels."""

    factor: Annotated[float, Field(ge=1, lt=2)]  # the most, either way

    def __call__(self, batch: Batch, stride: int) -> Batch:
        clips, frames = batch.audible.shape
        device = batch.mels.device
        exponents = 2 * torch.rand(clips, 1, device=device) - 1
        # A slower clip loses a part, which may be the one that its tags are about.
        speeds = self.factor ** exponents.where(batch.kinds[:, None] != LABEL_KINDS.index("weak"), exponents.abs())
        starts = torch.randint(frames, (clips, 1), device=device)  # where the first frame lands, so some audio is kept

        def origins(count: int, each: int) -> Tensor:
            return ((torch.arange(count, device=device) + 0.5 - starts * each) * speeds).floor().long() % (frames * each)

        outputs = origins(frames, 1)
        targets = {
            task: labels._replace(frames=labels.frames.take_along_dim(outputs[..., None], 1))
            for task, labels in batch.targets.items()
        }
        mels = batch.mels.take_along_dim(origins(batch.mels.shape[-1], stride)[:, None], 2)
        return Batch(mels, batch.audible.gather(1, outputs), batch.kinds, targets)


class Mixup(Settings):
    """Blend each labelled clip with one of its own kind, by a weight drawn once for the kind."""

    probability: Probability
    beta: PositiveFloat

    def __call__(self, batch: Batch, stride: int) -> Batch:
        kinds, device = batch.kinds, batch.kinds.device
        beta = torch.full([len(LABEL_KINDS)], self.beta, device=device)
        labelled = torch.stack([t.frames_known | t.clip_known for t in batch.targets.values()]).any(0)
        mixed = (torch.rand((), device=device) < self.probability) & labelled
        weights = torch.distributions.Beta(beta, beta, validate_args=False).sample()[kinds]
        own = torch.arange(len(kinds), device=device)
        partners = own.scatter(
            0, kinds.argsort(stable=True), (kinds + torch.rand(len(kinds), device=device) / 2).argsort()
        )
        partners = partners.where(mixed, own)

        def blend(values: Tensor) -> Tensor:
            return values[partners].lerp_(values, weights.view(-1, *[1] * (values.ndim - 1)))

        def both(known: Tensor) -> Tensor:
            return known & known[partners]

        targets = {
            task: Targets(blend(labels.frames), both(labels.frames_known), blend(labels.clip), both(labels.clip_known))
            for task, labels in batch.targets.items()
        }
        return Batch(blend(batch.mels), batch.audible | batch.audible[partners], kinds, targets)


class TimeMask(Settings):
    """Silence one stretch of each strongly labelled clip, and clear its labels there."""

    frames: tuple[NonNegativeInt, NonNegativeInt]  # the fewest and the most output frames

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.frames[0] > self.frames[1]:
            raise ValueError("frames must be [fewest, most]")
        return self

    def __call__(self, batch: Batch, stride: int) -> Batch:
        clips, frames = batch.audible.shape
        device = batch.mels.device
        widths = torch.randint(self.frames[0], self.frames[1] + 1, (clips, 1), device=device).clamp(max=frames)
        firsts = (torch.rand(clips, 1, device=device) * (frames - widths + 1)).long()
        is_strong = batch.kinds[:, None] == LABEL_KINDS.index("strong")

        def masked(frame: Tensor) -> Tensor:
            return is_strong & (frame >= firsts) & (frame < firsts + widths)

        inputs = masked(torch.arange(batch.mels.shape[-1], device=device) // stride)
        outputs = masked(torch.arange(frames, device=device))
        targets = {
            task: labels._replace(frames=labels.frames.masked_fill(outputs[..., None], 0))
            for task, labels in batch.targets.items()
        }
        return batch._replace(mels=batch.mels.masked_fill(inputs[:, None], 0), targets=targets)


class BandShift(Settings):
    """Move each clip's spectrum up or down, as a change of pitch does. The edge band fills the space."""

    bins: PositiveFloat  # the most, either way

    def __call__(self, mels: Tensor) -> Tensor:
        """(clips, bins, frames)."""
        clips, bins, _ = mels.shape
        shifts = self.bins * (2 * torch.rand(clips, 1, device=mels.device) - 1)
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
        """(clips, bins, frames)."""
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
        """(clips, bins, frames)."""
        lowest, highest = self.snr_db
        snr_db = lowest + (highest - lowest) * torch.rand(len(mels), 1, 1, device=mels.device)
        level = mels.square().mean((1, 2), keepdim=True).sqrt() * 10 ** (-snr_db / 20)
        return mels.hypot(level * torch.randn_like(mels))


class SpecAugment(Settings):
    """Set random stretches of time and of frequency to the clip's mean level in decibels."""

    masks: PositiveInt  # along each axis
    frames: NonNegativeInt  # the most input frames of a mask
    bins: NonNegativeInt

    def __call__(self, mels: Tensor) -> Tensor:
        """(clips, bins, frames)."""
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


class Augmentation(Settings):
    shift: Shift | None = None
    stretch: Stretch | None = None
    mixup: Mixup | None = None
    time_mask: TimeMask | None = None
    band_shift: BandShift | None = None
    filter: FilterAugment | None = None
    spec_augment: SpecAugment | None = None
    noise: Noise | None = None

    def __call__(self, batch: Batch, stride: int) -> Batch:
        """The steps that change labels, which student and teacher share. `stride`: input frames per output frame."""
        batch = batch._replace(mels=batch.mels.float())
        for step in (self.shift, self.stretch, self.mixup, self.time_mask):
            if step is not None:
                batch = step(batch, stride)
        return batch

    def view(self, mels: Tensor) -> Tensor:
        """The steps that leave labels alone, drawn anew for each network."""
        for step in (self.band_shift, self.filter, self.spec_augment, self.noise):
            if step is not None:
                mels = step(mels)
        return mels
