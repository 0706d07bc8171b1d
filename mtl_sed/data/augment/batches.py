"""Augmentations that change a batch's labels with its mels, which are linear magnitudes.

An encoder's frames move exactly as the labels do. Where sounds are mixed or silenced, they are only an estimate of what
the encoder would give, since it is not run again.
"""

from typing import Annotated, Self

import torch
from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, model_validator
from torch import Tensor

from mtl_sed.core.batch import Batch, Targets
from mtl_sed.core.labels import LABEL_KINDS
from mtl_sed.core.settings import Probability, Settings


class Shift(Settings):
    """Rotate each clip in time by a whole number of output frames, so that its labels stay exact."""

    deviation: NonNegativeFloat  # input frames

    def __call__(self, batch: Batch) -> Batch:
        (clips, frames), stride, device = batch.audible.shape, batch.stride, batch.mels.device
        shifts = (torch.randn(clips, 1, device=device) * self.deviation / stride).round().long()
        origins = (torch.arange(frames, device=device) - shifts) % frames
        input_origins = (origins[..., None] * stride + torch.arange(stride, device=device)).flatten(1)
        # Pooling discards these last input frames, so they are not shifted.
        discarded = torch.arange(frames * stride, batch.mels.shape[-1], device=device)
        return _rearranged(batch, torch.cat([input_origins, discarded.expand(clips, -1)], 1), origins)


class Stretch(Settings):
    """Play each clip as a loop, from a random place and at a random speed, with its labels."""

    factor: Annotated[float, Field(ge=1, lt=2)]  # the largest factor by which a clip is sped up or slowed down

    def __call__(self, batch: Batch) -> Batch:
        if self.factor == 1:
            return batch
        (clips, frames), stride, device = batch.audible.shape, batch.stride, batch.mels.device
        exponents = 2 * torch.rand(clips, 1, device=device) - 1
        # A slowed clip loses a part, which may hold the sound that it is tagged with, so tagged clips only speed up.
        for labels in batch.targets.values():
            if not labels.is_exclusive:
                exponents = exponents.abs().where(labels.clip_known.any(1, keepdim=True), exponents)
        speeds = self.factor**exponents
        # The first frame lands on this output frame, so some audio is always kept.
        starts = torch.randint(frames, (clips, 1), device=device)

        def origins(count: int, each: int) -> Tensor:
            places = (torch.arange(count, device=device) + 0.5 - starts * each) * speeds
            return places.floor().long() % (frames * each)

        return _rearranged(batch, origins(batch.mels.shape[-1], stride), origins(frames, 1))


def _rearranged(batch: Batch, inputs: Tensor, outputs: Tensor) -> Batch:
    """Reorder each clip's frames. `inputs` and `outputs` give the source index of each input and output frame."""

    def moved(values: Tensor) -> Tensor:
        return values.gather(1, outputs[..., None].expand_as(values))

    targets = {
        task: labels._replace(frames=moved(labels.frames), frames_known=moved(labels.frames_known))
        for task, labels in batch.targets.items()
    }
    mels = batch.mels.gather(2, inputs[:, None].expand_as(batch.mels))
    return batch._replace(mels=mels, audible=batch.audible.gather(1, outputs), targets=targets).with_encoded(moved)


class Mixup(Settings):
    """Blend each labelled clip with one of its own kind, by a weight drawn once for the kind."""

    probability: Probability
    beta: PositiveFloat

    def __call__(self, batch: Batch) -> Batch:
        kinds, device = batch.kinds, batch.kinds.device
        beta = torch.full([len(LABEL_KINDS)], self.beta, device=device)
        labelled = torch.stack([t.frames_known.any((1, 2)) | t.clip_known.any(1) for t in batch.targets.values()]).any(
            0
        )
        mixed = (torch.rand((), device=device) < self.probability) & labelled
        weights = torch.distributions.Beta(beta, beta, validate_args=False).sample()[kinds]
        partners = _partners(_groups(batch), mixed)

        def blend(values: Tensor) -> Tensor:
            return values[partners].lerp_(values, weights.view(-1, *[1] * (values.ndim - 1)))

        def blended(labels: Targets) -> Targets:
            return _known_for_both(labels, partners)._replace(frames=blend(labels.frames), clip=blend(labels.clip))

        targets = {task: blended(labels) for task, labels in batch.targets.items()}
        batch = batch.with_encoded(blend)
        return batch._replace(mels=blend(batch.mels), audible=batch.audible | batch.audible[partners], targets=targets)


class Remix(Settings):
    """Play another clip of the same kind over a clip. Powers add up, and the mixture has the events of both."""

    probability: Probability  # for each clip

    def __call__(self, batch: Batch) -> Batch:
        if not self.probability:
            return batch
        kinds = batch.kinds
        partners = _partners(_groups(batch), torch.rand(len(kinds), device=kinds.device) < self.probability)
        is_mixed = (partners != torch.arange(len(kinds), device=kinds.device))[:, None, None]

        def joined(labels: Targets) -> Targets:
            both, frames, clip = _known_for_both(labels, partners), labels.frames, labels.clip
            if not labels.is_exclusive:
                return both._replace(frames=frames.maximum(frames[partners]), clip=clip.maximum(clip[partners]))
            # A mixture is half of each scene. Its exclusive frame labels, such as a count of events, are unknown.
            return both._replace(frames_known=both.frames_known & ~is_mixed, clip=(clip + clip[partners]) / 2)

        def by_loudness(encoded: Tensor) -> Tensor:
            """Blend the two clips' encoded frames, weighting each clip by its level in that frame."""
            levels = batch.mels.sum(1)[:, : encoded.shape[1] * batch.stride].unflatten(1, (-1, batch.stride)).sum(2)
            shares = (levels[partners] / (levels + levels[partners])).nan_to_num()
            return encoded.lerp(encoded[partners], shares[..., None].to(encoded.dtype))

        batch = batch.with_encoded(by_loudness)
        mels = batch.mels.hypot(batch.mels[partners] * is_mixed)
        targets = {task: joined(labels) for task, labels in batch.targets.items()}
        return batch._replace(mels=mels, audible=batch.audible | batch.audible[partners], targets=targets)


def _known_for_both(labels: Targets, partners: Tensor) -> Targets:
    frames, clip = labels.frames_known, labels.clip_known
    return labels._replace(frames_known=frames & frames[partners], clip_known=clip & clip[partners])


def _groups(batch: Batch) -> Tensor:
    """Return a group number for each clip, (clips,). A group has one label kind, and labels for the same classes.

    A mixture's labels are known only where both clips' are, so mixing clips that are labelled for different classes
    would teach nothing.
    """
    labels, kinds = next(iter(batch.targets.values())), batch.kinds
    if labels.is_exclusive:
        return kinds
    known = labels.frames_known.any(1) | labels.clip_known
    same_kind = kinds[:, None] == kinds
    alike = same_kind & (known[:, None] == known).all(-1)
    return kinds + len(LABEL_KINDS) * (alike.int().argmax(1) - same_kind.int().argmax(1))


def _partners(groups: Tensor, mixed: Tensor) -> Tensor:
    """Return each clip's partner: if it is `mixed`, a random clip of its group (possibly itself), or else itself."""
    own, lots = torch.arange(len(groups), device=groups.device), torch.rand(len(groups), device=groups.device)
    return own.scatter(0, groups.argsort(stable=True), (groups + lots / 2).argsort()).where(mixed, own)


class TimeMask(Settings):
    """Silence one stretch of each strongly labelled clip, and clear its labels there."""

    frames: tuple[NonNegativeInt, NonNegativeInt]  # the fewest and the most output frames

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.frames[0] > self.frames[1]:
            raise ValueError("frames must be [fewest, most]")
        return self

    def __call__(self, batch: Batch) -> Batch:
        (clips, frames), stride, device = batch.audible.shape, batch.stride, batch.mels.device
        widths = torch.randint(self.frames[0], self.frames[1] + 1, (clips, 1), device=device).clamp(max=frames)
        firsts = (torch.rand(clips, 1, device=device) * (frames - widths + 1)).long()
        is_strong = batch.kinds[:, None] == LABEL_KINDS.index("strong")

        def masked(frame: Tensor) -> Tensor:
            return is_strong & (frame >= firsts) & (frame < firsts + widths)

        inputs = masked(torch.arange(batch.mels.shape[-1], device=device) // stride)
        outputs = masked(torch.arange(frames, device=device))[..., None]

        def cleared(labels: Targets) -> Targets:
            """Clear the masked frames' labels. Exclusive labels become unknown, since one class must always hold."""
            known = labels.frames_known & ~outputs if labels.is_exclusive else labels.frames_known
            return labels._replace(frames=labels.frames.masked_fill(outputs, 0), frames_known=known)

        targets = {task: cleared(labels) for task, labels in batch.targets.items()}
        # The encoder's masked frames become the batch's mean frame, which carries no information about them.
        batch = batch.with_encoded(lambda encoded: encoded.mean((0, 1)).where(outputs, encoded))
        return batch._replace(mels=batch.mels.masked_fill(inputs[:, None], 0), targets=targets)
