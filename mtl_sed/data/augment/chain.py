"""A run's augmentations, in their order: the package's, and then a user's own."""

from collections.abc import Callable, Mapping
from typing import Any

from pydantic import Field
from torch import Tensor, nn

from mtl_sed.core.batch import Batch
from mtl_sed.core.errors import UserError
from mtl_sed.core.parts import TARGET, Part, Role
from mtl_sed.core.settings import OpenSettings
from mtl_sed.data.augment.batches import Mixup, Remix, Shift, Stretch, TimeMask
from mtl_sed.data.augment.views import BandShift, FilterAugment, Noise, SpecAugment

AUGMENTATION = Role(
    "An augmentation has either view(mels), which returns mels of the same shape, (clips, bands, frames), or "
    "__call__(batch), which returns a Batch of the same shapes"
)


class AugmentSettings(OpenSettings):
    """The built-in augmentations. Any other key names a user's own augmentation by `_target_`."""

    __pydantic_extra__: dict[str, Part] = Field(init=False)

    shift: Shift | None = None
    stretch: Stretch | None = None
    mixup: Mixup | None = None
    remix: Remix | None = None
    time_mask: TimeMask | None = None
    band_shift: BandShift | None = None
    filter: FilterAugment | None = None
    spec_augment: SpecAugment | None = None
    noise: Noise | None = None

    @classmethod
    def passes_on(cls, key: str, values: Mapping[str, Any]) -> bool:
        return isinstance(values[key], dict) and TARGET in values[key]


class Augmentation(nn.Module):
    def __init__(self, settings: AugmentSettings) -> None:
        super().__init__()
        on_batches = (settings.shift, settings.stretch, settings.mixup, settings.remix, settings.time_mask)
        on_mels = (settings.band_shift, settings.filter, settings.spec_augment, settings.noise)
        self.on_batches: list[Callable[[Batch], Batch]] = [step for step in on_batches if step]
        self.on_mels: list[Callable[[Tensor], Tensor]] = [step for step in on_mels if step]
        self.own = nn.ModuleList()  # A user's modules are registered here, so that their tensors move to the device.
        for part in settings.extra.values():
            step = part.build(AUGMENTATION)
            if hasattr(step, "view"):
                self.on_mels.append(_Checked(step.view, part.target))
            elif callable(step):
                self.on_batches.append(_Checked(step, part.target))
            else:
                raise AUGMENTATION.broken(part.target, "has neither view nor __call__")
            if isinstance(step, nn.Module):
                self.own.append(step)

    def forward(self, batch: Batch) -> Batch:
        """Apply the steps that change labels. Student and teacher share the result."""
        batch = batch._replace(mels=batch.mels.float()).with_encoded(Tensor.float)
        for step in self.on_batches:
            batch = step(batch)
        return batch

    def view(self, mels: Tensor) -> Tensor:
        """Apply the steps that leave labels alone. Student and teacher each get their own random draw."""
        for step in self.on_mels:
            mels = step(mels)
        return mels


class _Checked:
    """A user's step. It gets its own copy of the mels, so a change in place never reaches the other network's view."""

    def __init__(self, step: Callable[[Any], Any], target: str) -> None:
        self.step = step
        self.target = target

    def __call__(self, given: Any) -> Any:
        result = self.step(given.clone() if isinstance(given, Tensor) else given)
        if _form(result) != _form(given):
            raise AUGMENTATION.broken(self.target, f"turned {_form(given)} into {_form(result)}")
        if isinstance(given, Batch) and _leaves_encoded_behind(given, result):
            remedy = "Change batch.encoded, (clips, frames, features), as you change the targets"
            raise UserError(f"{self.target} changes the mels and the targets, but not the encoder's frames. {remedy}")
        return result


def _leaves_encoded_behind(given: Batch, result: Batch) -> bool:
    if given.encoded is None or result.encoded is not given.encoded or result.mels is given.mels:
        return False
    return any(result.targets[task].frames is not labels.frames for task, labels in given.targets.items())


def _form(value: object) -> str:
    if isinstance(value, Batch):
        frames = {task: tuple(labels.frames.shape) for task, labels in value.targets.items()}
        encoded = "" if value.encoded is None else f", encoded frames of {tuple(value.encoded.shape)}"
        return f"a Batch with {_form(value.mels)}{encoded} and targets of {frames}"
    return f"mels of {tuple(value.shape)}" if isinstance(value, Tensor) else type(value).__name__
