"""Augmentations of a whole batch, on its device. Mels are linear magnitudes, and labels move with them."""

from typing import Annotated, Self

import torch
from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, model_validator
from torch import Tensor

from mtl_sed.batch import Batch, Targets
from mtl_sed.data.views import BandShift, FilterAugment, Noise, SpecAugment
from mtl_sed.labels import LABEL_KINDS
from mtl_sed.settings import Probability, Settings
from mtl_sed.tasks import is_exclusive


class Shift(Settings):
    """Rotate each clip in time by a whole number of output frames, so that its labels stay exact."""

    deviation: NonNegativeFloat  # input frames

    def __call__(self, batch: Batch, stride: int) -> Batch:
        clips, frames = batch.audible.shape
        device = batch.mels.device
        shifts = (torch.randn(clips, 1, device=device) * self.deviation / stride).round().long()
        origins = (torch.arange(frames, device=device) - shifts) % frames
        input_origins = (origins[..., None] * stride + torch.arange(stride, device=device)).flatten(1)
        discarded = torch.arange(frames * stride, batch.mels.shape[-1], device=device)  # by pooling; they stay put
        return _rearranged(batch, torch.cat([input_origins, discarded.expand(clips, -1)], 1), origins)


class Stretch(Settings):
    """Play each clip as a loop, from a random place and at a random speed, with its labels."""

    factor: Annotated[float, Field(ge=1, lt=2)]  # the most, either way

    def __call__(self, batch: Batch, stride: int) -> Batch:
        clips, frames = batch.audible.shape
        device = batch.mels.device
        exponents = 2 * torch.rand(clips, 1, device=device) - 1
        # A slower clip loses a part, which may be the one that its tags are about.
        for task, labels in batch.targets.items():
            if not is_exclusive(task):
                exponents = exponents.abs().where(labels.clip_known[:, None], exponents)
        speeds = self.factor**exponents
        starts = torch.randint(frames, (clips, 1), device=device)  # where the first frame lands, so some audio is kept

        def origins(count: int, each: int) -> Tensor:
            places = (torch.arange(count, device=device) + 0.5 - starts * each) * speeds
            return places.floor().long() % (frames * each)

        return _rearranged(batch, origins(batch.mels.shape[-1], stride), origins(frames, 1))


def _rearranged(batch: Batch, inputs: Tensor, outputs: Tensor) -> Batch:
    """From where each clip takes its input frames and its output frames."""
    targets = {
        task: labels._replace(frames=labels.frames.take_along_dim(outputs[..., None], 1))
        for task, labels in batch.targets.items()
    }
    mels = batch.mels.gather(2, inputs[:, None].expand_as(batch.mels))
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
        partners = _partners(kinds, mixed)

        def blend(values: Tensor) -> Tensor:
            return values[partners].lerp_(values, weights.view(-1, *[1] * (values.ndim - 1)))

        def both(known: Tensor) -> Tensor:
            return known & known[partners]

        targets = {
            task: Targets(blend(labels.frames), both(labels.frames_known), blend(labels.clip), both(labels.clip_known))
            for task, labels in batch.targets.items()
        }
        return Batch(blend(batch.mels), batch.audible | batch.audible[partners], kinds, targets)


class Remix(Settings):
    """Play another clip of the same kind over a clip. Powers add up, and the mixture has the events of both."""

    probability: Probability  # for each clip

    def __call__(self, batch: Batch, stride: int) -> Batch:
        kinds = batch.kinds
        partners = _partners(kinds, torch.rand(len(kinds), device=kinds.device) < self.probability)
        is_mixed = partners != torch.arange(len(kinds), device=kinds.device)

        def joined(task: str, labels: Targets) -> Targets:
            other = Targets(*(values[partners] for values in labels))
            clip = (labels.clip + other.clip) / 2 if is_exclusive(task) else labels.clip.maximum(other.clip)
            frames_known, clip_known = labels.frames_known & other.frames_known, labels.clip_known & other.clip_known
            return Targets(labels.frames.maximum(other.frames), frames_known, clip, clip_known)

        mels = batch.mels.hypot(batch.mels[partners] * is_mixed[:, None, None])
        targets = {task: joined(task, labels) for task, labels in batch.targets.items()}
        return Batch(mels, batch.audible | batch.audible[partners], kinds, targets)


def _partners(kinds: Tensor, mixed: Tensor) -> Tensor:
    """For each clip that is `mixed`, a random one of its kind, which may be itself. For the others, themselves."""
    own, lots = torch.arange(len(kinds), device=kinds.device), torch.rand(len(kinds), device=kinds.device)
    return own.scatter(0, kinds.argsort(stable=True), (kinds + lots / 2).argsort()).where(mixed, own)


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


class Augmentation(Settings):
    shift: Shift | None = None
    stretch: Stretch | None = None
    mixup: Mixup | None = None
    remix: Remix | None = None
    time_mask: TimeMask | None = None
    band_shift: BandShift | None = None
    filter: FilterAugment | None = None
    spec_augment: SpecAugment | None = None
    noise: Noise | None = None

    def __call__(self, batch: Batch, stride: int) -> Batch:
        """The steps that change labels, which student and teacher share. `stride`: input frames per output frame."""
        batch = batch._replace(mels=batch.mels.float())
        for step in (self.shift, self.stretch, self.mixup, self.remix, self.time_mask):
            if step is not None:
                batch = step(batch, stride)
        return batch

    def view(self, mels: Tensor) -> Tensor:
        """The steps that leave labels alone, drawn anew for each network."""
        for step in (self.band_shift, self.filter, self.spec_augment, self.noise):
            if step is not None:
                mels = step(mels)
        return mels
