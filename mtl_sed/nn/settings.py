"""The settings under `model`, and the sizes that follow from them."""

from typing import Annotated, Literal, Self

from pydantic import Field, PositiveInt, model_validator

from mtl_sed.core.features import FeatureSettings
from mtl_sed.core.parts import OptionalPart, Part, unless_empty
from mtl_sed.core.settings import OpenSettings, Probability, Settings
from mtl_sed.nn.encoder_settings import EncoderSpec
from mtl_sed.nn.heads import ClipHeadSettings, FrameHeadSettings
from mtl_sed.nn.stacks import Block, MapShape, StackSettings

Dropout = Annotated[float, Field(ge=0, lt=1)]


class OwnNetworkSettings(OpenSettings):
    """A user's own network: `_target_` and its arguments."""

    stride: Annotated[PositiveInt | None, unless_empty(lambda: None)]  # None: the stride of the replaced blocks

    @model_validator(mode="after")
    def _check(self) -> Self:
        Part(self.extra)
        return self


class NetworkSettings(Settings):
    features: FeatureSettings
    scaling: Literal["training_set", "clip_range", "batch_norm"]
    contrast: bool = False  # a second input channel: each band minus its mean over the clip
    any_gain: bool = unless_empty(bool)  # each clip is first brought to the training set's level
    shared: StackSettings
    frame_branch: StackSettings
    clip_branch: StackSettings
    shared_blocks: PositiveInt | Literal["all"] | None = None  # None: the blocks in `shared`; all: the GRU too
    frame_head: FrameHeadSettings
    clip_head: ClipHeadSettings
    conv_dropout: Dropout
    head_dropout: Dropout
    norm_momentum: Probability
    sequence: OptionalPart  # in place of the GRU
    network: Annotated[OwnNetworkSettings | None, unless_empty(lambda: None)]  # in place of the blocks and the GRU
    # A run fills this in from its top-level `encoder` setting.
    encoder: Annotated[EncoderSpec | None, unless_empty(lambda: None)]

    @model_validator(mode="after")
    def _check(self) -> Self:
        if not self.shared.channels:
            raise ValueError("shared needs at least one block")
        if self.network:
            self._check_own_network()
        else:
            self._check_stacks()
        return self

    def _check_own_network(self) -> None:
        stacks = (self.shared, self.frame_branch, self.clip_branch)
        if self.sequence or self.shared_blocks or any(isinstance(stack.block, Part) for stack in stacks):
            raise ValueError(
                "network replaces the blocks and the sequence model, so leave out sequence, shared_blocks and blocks "
                "of your own"
            )
        if not self.clip_frames:
            raise ValueError(f"network.stride leaves nothing of a clip's {self.features.clip_frames} frames")

    def _check_stacks(self) -> None:
        on_frames, on_clips = (self.shared.blocks + branch.blocks for branch in (self.frame_branch, self.clip_branch))
        for shape in map(self.input_shape.after, (on_frames, on_clips)):
            if not shape.bands:
                raise ValueError(f"band_pooling leaves nothing of features.bands={self.features.bands}")
            if not shape.frames:
                raise ValueError(f"time_pooling leaves nothing of a clip's {self.features.clip_frames} frames")
        if isinstance(count := self.shared_blocks, int):
            if count > len(on_frames):
                raise ValueError(f"shared_blocks={count} is more than the {len(on_frames)} blocks of this model")
            if on_frames[:count] != on_clips[:count]:
                raise ValueError(f"shared_blocks={count} includes blocks in which frame_branch and clip_branch differ")

    @property
    def input_shape(self) -> MapShape:
        return MapShape(1 + self.contrast, self.features.bands, self.features.clip_frames)

    @property
    def joined_features(self) -> int:
        """The number of features that an encoder adds to each frame."""
        return self.encoder.width if self.encoder else 0

    @property
    def trunk(self) -> list[Block]:
        """The blocks that the tasks share."""
        blocks = self.shared.blocks + self.frame_branch.blocks
        return blocks if self.shared_blocks == "all" else blocks[: self.shared_blocks or len(self.shared.blocks)]

    def after_trunk(self, branch: StackSettings) -> list[Block]:
        """Return the blocks that a task has to itself."""
        return (self.shared.blocks + branch.blocks)[len(self.trunk) :]

    @property
    def time_stride(self) -> int:
        """The number of input frames per output frame."""
        if self.network and self.network.stride:
            return self.network.stride
        return self.shared.time_stride * self.frame_branch.time_stride

    @property
    def frame_seconds(self) -> float:
        return self.time_stride * self.features.hop_seconds

    @property
    def clip_frames(self) -> int:
        return self.features.clip_frames // self.time_stride
