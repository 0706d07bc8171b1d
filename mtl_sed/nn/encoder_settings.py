"""A pretrained encoder as a user asks for it, and as a model records it."""

from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BeforeValidator,
    Field,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    field_validator,
    model_validator,
)

from mtl_sed.core.parts import TARGET, OptionalPart, unless_empty
from mtl_sed.core.settings import OpenSettings, Settings

FamilyName = Literal["whisper", "wav2vec2", "audio-spectrogram-transformer"]
Architecture = dict[str, bool | int | float | str | tuple[int, ...] | None]
Layers = Annotated[tuple[PositiveInt, ...], Field(min_length=1)]


class EncoderSettings(OpenSettings):
    """The encoder that a user asks for: either a `name`, or `_target_` and its arguments."""

    name: str | None = None  # on the Hugging Face Hub, or a folder
    revision: str | None = None  # A run fills in the commit, or the digest of the weights.
    layers: Layers | None = None  # the layers whose frames are used, counted from 1; None: the middle one and the last
    fine_tune: NonNegativeInt = 0  # how many of the last layers are fine-tuned
    lr: PositiveFloat = 5e-5  # the learning rate of the fine-tuned layers
    width: PositiveInt = 128  # how many features the encoder adds to each of the network's frames

    @field_validator("name")
    @classmethod
    def _whole_path(cls, name: str | None) -> str | None:
        if name and (name.startswith((".", "~")) or Path(name).exists()):
            return str(Path(name).expanduser().absolute())
        return name

    @model_validator(mode="after")
    def _check(self) -> Self:
        if bool(self.name) == bool(self.part):
            raise ValueError(f"give either a name or {TARGET}")
        if self.part and (self.layers or self.fine_tune):
            raise ValueError("layers and fine_tune are for Hugging Face models; a class of your own stays frozen")
        return self


def _chosen(value: Any) -> Any:
    """Turn a bare name into settings, and settings that name no encoder into None.

    The config lists the options even when it names no encoder, so that a sweep can set them for all jobs.
    """
    if isinstance(value, dict) and value.get("name") is None and value.keys() <= EncoderSettings.model_fields.keys():
        return None
    return {"name": value} if isinstance(value, str) else value


OptionalEncoder = Annotated[EncoderSettings | None, BeforeValidator(_chosen), unless_empty(lambda: None)]


class EncoderSpec(Settings):
    """All that is needed, besides the weights, to build the encoder again."""

    name: str | None
    revision: str
    own: OptionalPart
    family: FamilyName | None
    architecture: Architecture
    layers: Layers
    fine_tune: NonNegativeInt
    features: PositiveInt  # of one layer's frames
    width: PositiveInt

    @model_validator(mode="after")
    def _check(self) -> Self:
        if bool(self.own) == bool(self.family) or self.frozen_depth < 0 or (self.own and self.fine_tune):
            raise ValueError("its own, family, layers and fine_tune do not fit together")
        return self

    @property
    def frozen_depth(self) -> int:
        return max(self.layers) - self.fine_tune

    @property
    def frozen_outputs(self) -> list[int]:
        """The layers whose frames are cached. The last feeds any fine-tuned layers, and 0 is the input of layer 1."""
        return sorted({self.frozen_depth, *(layer for layer in self.layers if layer < self.frozen_depth)})

    @property
    def frozen_part(self) -> dict[str, Any]:
        """The settings that determine the cached frames of a given sound."""
        recorded = self.model_dump(mode="json", include={"revision", "own", "family", "architecture"})
        return recorded | {"outputs": self.frozen_outputs}

    def answers(self, asked: EncoderSettings) -> bool:
        is_same = (self.name, self.own, self.fine_tune) == (asked.name, asked.part, asked.fine_tune)
        return is_same and {*(asked.layers or self.layers)} == {*self.layers}
