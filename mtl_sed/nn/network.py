"""The multi-task network: scaling, shared blocks, and one branch for each task."""

import copy
from collections.abc import Collection, Mapping
from typing import Annotated, Any, Literal, Self

import torch
from pydantic import Field, PositiveInt, model_validator
from torch import Tensor, nn

from mtl_sed.core.batch import Outputs
from mtl_sed.core.features import FeatureSettings, decibels
from mtl_sed.core.settings import Probability, Settings
from mtl_sed.core.tasks import TaskSpec
from mtl_sed.nn.blocks import Block, StackSettings, build_stack
from mtl_sed.nn.heads import ClipHead, ClipHeadSettings, FrameHead, FrameHeadSettings
from mtl_sed.nn.norm import BatchNorm
from mtl_sed.nn.precision import without_autocast

Dropout = Annotated[float, Field(ge=0, lt=1)]
SILENCE_MARGIN_DB = 0.1


class NetworkSettings(Settings):
    features: FeatureSettings
    scaling: Literal["training_set", "clip_range", "batch_norm"]
    contrast: bool = False  # a second input channel: each band less its mean over the clip
    shared: StackSettings
    frame_branch: StackSettings
    clip_branch: StackSettings
    shared_blocks: PositiveInt | Literal["all"] | None = None  # None: those of `shared`; all: the GRU too
    frame_head: FrameHeadSettings
    clip_head: ClipHeadSettings
    conv_dropout: Dropout
    head_dropout: Dropout
    norm_momentum: Probability

    @model_validator(mode="after")
    def _check(self) -> Self:
        if not self.shared.channels:
            raise ValueError("shared needs at least one block")
        for branch in (self.frame_branch, self.clip_branch):
            if self.bands_left(branch) == 0:
                raise ValueError(f"band_pooling leaves nothing of features.bands={self.features.bands}")
            if self.shared.time_stride * branch.time_stride > self.features.clip_frames:
                raise ValueError(f"time_pooling leaves nothing of a clip's {self.features.clip_frames} frames")
        on_frames, on_clips = (self.shared.blocks + branch.blocks for branch in (self.frame_branch, self.clip_branch))
        if isinstance(count := self.shared_blocks, int):
            if count > len(on_frames):
                raise ValueError(f"shared_blocks={count} is more than the {len(on_frames)} blocks of this model")
            if on_frames[:count] != on_clips[:count]:
                raise ValueError(f"shared_blocks={count} includes blocks in which frame_branch and clip_branch differ")
        return self

    @property
    def trunk(self) -> list[Block]:
        """The blocks that the tasks share."""
        blocks = self.shared.blocks + self.frame_branch.blocks
        return blocks if self.shared_blocks == "all" else blocks[: self.shared_blocks or len(self.shared.blocks)]

    def features_left(self, branch: StackSettings) -> int:
        """Of each frame, after the branch's last block."""
        return self.bands_left(branch) * (self.shared.channels + branch.channels)[-1]

    def bands_left(self, branch: StackSettings) -> int:
        return self.features.bands // (self.shared.band_stride * branch.band_stride)

    @property
    def time_stride(self) -> int:
        """Input frames to each output frame."""
        return self.shared.time_stride * self.frame_branch.time_stride

    @property
    def frame_seconds(self) -> float:
        return self.time_stride * self.features.hop_seconds

    @property
    def clip_frames(self) -> int:
        return self.features.clip_frames // self.time_stride


class Scaling(nn.Module):
    """Decibels, standardised for each band or stretched to [-1, 1]. A clip that is scored never sees its batch."""

    mean: Tensor
    deviation: Tensor

    def __init__(self, settings: NetworkSettings) -> None:
        super().__init__()
        self.db_range = settings.features.db_range
        self.contrast = settings.contrast
        self.by_clip = settings.scaling == "clip_range"
        self.norm = BatchNorm(settings.features.bands) if settings.scaling == "batch_norm" else None
        self.register_buffer("mean", torch.zeros(settings.features.bands))
        self.register_buffer("deviation", torch.ones(settings.features.bands))

    def forward(self, mels: Tensor) -> Tensor:
        """(clips, bands, frames) -> (clips, bands, frames, channels)."""
        levels = decibels(mels, self.db_range).to(self.mean.dtype)
        scaled = self._scaled(levels)
        if not self.contrast:
            return scaled[..., None]
        heard = (levels.amax(1, keepdim=True) > self.db_range[0] + SILENCE_MARGIN_DB).to(scaled.dtype)  # not padding
        mean = (scaled * heard).sum(2, keepdim=True) / heard.sum(2, keepdim=True).clamp(min=1)
        return torch.stack([scaled, (scaled - mean) * heard], -1)

    def _scaled(self, levels: Tensor) -> Tensor:
        if self.norm:
            return self.norm(levels)
        if self.by_clip:
            lowest, highest = levels.amin((1, 2), keepdim=True), levels.amax((1, 2), keepdim=True)
            return 2 * (levels - lowest) / (highest - lowest + 1e-8) - 1
        return (levels - self.mean[:, None]) / self.deviation[:, None]


class Branch(nn.Module):
    def __init__(self, settings: NetworkSettings, task: TaskSpec) -> None:
        super().__init__()
        classes, is_clip_choice = len(task.classes), task.is_exclusive and not task.has_frames
        is_light = settings.shared_blocks == "all"
        stack = settings.clip_branch if is_clip_choice and not is_light else settings.frame_branch
        own_blocks = (settings.shared.blocks + stack.blocks)[len(settings.trunk) :]
        self.blocks = build_stack(
            own_blocks, settings.trunk[-1].channels, settings.conv_dropout, settings.norm_momentum
        )
        self.has_frames = task.has_frames
        features = 2 * settings.frame_head.gru_units if is_light else settings.features_left(stack)
        self.head: nn.Module
        if is_clip_choice:
            steps = settings.features.clip_frames // (settings.shared.time_stride * stack.time_stride)
            self.head = ClipHead(settings.clip_head, steps, features, classes, settings.head_dropout)
        else:
            gru = nn.Identity() if is_light else settings.frame_head.gru(features)
            self.head = FrameHead(settings.frame_head, gru, classes, settings.head_dropout)

    def forward(self, maps: Tensor, audible: Tensor) -> Outputs:
        logits = _on_frames(self.head, self.blocks(maps), audible)
        return logits if self.has_frames else Outputs(None, logits.clip)


class SharedGru(nn.Module):
    """The end of a fully shared trunk. Its states are maps of one band."""

    def __init__(self, settings: NetworkSettings) -> None:
        super().__init__()
        self.gru = settings.frame_head.gru(settings.features_left(settings.frame_branch))

    def forward(self, maps: Tensor) -> Tensor:
        return _on_frames(self.gru, maps)[:, None]


def _on_frames(layer: nn.Module, maps: Tensor, *rest: Tensor) -> Any:
    """With maps as (clips, frames, features), in the layer's own precision: a recurrence compounds rounding errors."""
    sequence = maps.transpose(1, 2).flatten(2)
    with without_autocast(sequence):
        return layer(sequence.to(next(layer.parameters()).dtype), *rest)


class Network(nn.Module):
    def __init__(self, settings: NetworkSettings, tasks: Mapping[str, TaskSpec]) -> None:
        """The main task comes first."""
        super().__init__()
        self.settings = settings
        self.tasks = dict(tasks)
        self.scaling = Scaling(settings)
        self.shared = build_stack(settings.trunk, 1 + settings.contrast, settings.conv_dropout, settings.norm_momentum)
        if settings.shared_blocks == "all":
            self.shared.append(SharedGru(settings))
        self.branches = nn.ModuleDict({name: Branch(settings, task) for name, task in tasks.items()})

    def forward(self, mels: Tensor, audible: Tensor, tasks: Collection[str] | None = None) -> dict[str, Outputs]:
        """Mel magnitudes (clips, bands, input frames), and which output frames are not padding (clips, frames)."""
        maps = self.shared(self.scaling(mels))
        return {task: self.branches[task](maps, audible) for task in tasks or self.branches}

    def probabilities(self, logits: Mapping[str, Outputs]) -> dict[str, Outputs]:
        return {name: outputs.probabilities(self.tasks[name].is_exclusive) for name, outputs in logits.items()}

    @property
    def classes(self) -> dict[str, tuple[str, ...]]:
        return {name: task.classes for name, task in self.tasks.items()}

    @property
    def main_task(self) -> str:
        return next(iter(self.tasks))

    def keeping(self, tasks: Collection[str]) -> "Network":
        """A copy with these tasks' branches alone."""
        network = copy.deepcopy(self)
        for task in set(self.tasks) - set(tasks):
            del network.branches[task], network.tasks[task]
        return network
