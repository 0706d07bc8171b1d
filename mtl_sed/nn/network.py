"""The multi-task network: scaling, shared layers, and one branch for each task."""

import copy
from collections.abc import Collection, Mapping, Sequence
from functools import partial
from itertools import chain
from typing import Any

import torch
from torch import Tensor, nn

from mtl_sed.core.batch import Outputs
from mtl_sed.core.errors import UserError
from mtl_sed.core.tasks import TaskSpec
from mtl_sed.nn.fast.swap import use_fast_forms
from mtl_sed.nn.gru import BiGru
from mtl_sed.nn.heads import ClipHead, FrameHead
from mtl_sed.nn.own_parts import OwnNetwork, OwnSequence
from mtl_sed.nn.precision import without_autocast
from mtl_sed.nn.scaling import Scaling
from mtl_sed.nn.settings import NetworkSettings
from mtl_sed.nn.stacks import MapShape, build_stack
from mtl_sed.nn.streams import side_by_side


class Branch(nn.Module):
    """One task's own blocks, sequence model and classifier."""

    def __init__(self, settings: NetworkSettings, task: TaskSpec, shape: MapShape) -> None:
        """`shape` is the shape of the maps that the branch gets from the shared layers."""
        super().__init__()
        is_clip_choice = task.is_exclusive and not task.has_frames
        is_head_alone = settings.shared_blocks == "all" or settings.network is not None
        stack = settings.clip_branch if is_clip_choice else settings.frame_branch
        blocks = [] if is_head_alone else settings.after_trunk(stack)
        self.blocks = build_stack(blocks, shape, settings.conv_dropout, settings.norm_momentum)
        self.has_frames = task.has_frames
        shape, dropout = shape.after(blocks), settings.head_dropout
        self.head: ClipHead | FrameHead
        self.joins = settings.shared_blocks != "all"  # If all is shared, an encoder's frames join in the trunk instead.
        features = shape.features + self.joins * settings.joined_features
        if is_clip_choice:
            self.head = ClipHead(settings.clip_head, shape.frames, features, len(task.classes), dropout)
        elif is_head_alone:
            self.head = FrameHead(settings.frame_head, None, features, task, dropout)
        else:
            sequence_model = _sequence_model(settings, shape)
            self.head = FrameHead(settings.frame_head, sequence_model, sequence_model.features_out, task, dropout)

    def forward(self, maps: Tensor, audible: Tensor, joined: Tensor | None = None) -> Outputs:
        logits = _on_frames(self.head, self.blocks(maps), audible, joined if self.joins else None)
        return logits if self.has_frames else Outputs(None, logits.clip)


class SharedSequence(nn.Module):
    """The sequence model at the end of the trunk, when the tasks share all layers but their heads."""

    def __init__(self, sequence_model: nn.Module) -> None:
        super().__init__()
        self.gru = sequence_model

    def forward(self, maps: Tensor, audible: Tensor, joined: Tensor | None = None) -> Tensor:
        return _as_maps(_on_frames(self.gru, maps, audible, joined))


class Trunk(nn.Sequential):
    """The layers that the tasks share."""

    @classmethod
    def of(cls, settings: NetworkSettings) -> tuple["Trunk", MapShape]:
        """Return the trunk and the shape of its output."""
        trunk = cls(*build_stack(settings.trunk, settings.input_shape, settings.conv_dropout, settings.norm_momentum))
        shape = settings.input_shape.after(settings.trunk)
        if settings.shared_blocks != "all":
            return trunk, shape
        trunk.append(SharedSequence(sequence_model := _sequence_model(settings, shape)))
        return trunk, MapShape(sequence_model.features_out, 1, shape.frames)

    def forward(self, maps: Tensor, audible: Tensor, joined: Tensor | None = None) -> Tensor:  # type: ignore[override]
        for layer in self:
            maps = layer(maps, audible, joined) if isinstance(layer, SharedSequence) else layer(maps)
        return maps


def _sequence_model(settings: NetworkSettings, shape: MapShape) -> BiGru | OwnSequence:
    features = shape.features + settings.joined_features
    if settings.sequence:
        return OwnSequence(settings.sequence, shape.frames, features)
    return BiGru(features, settings.frame_head.gru_units, settings.frame_head.gru_layers)


def _on_frames(layer: nn.Module, maps: Tensor, audible: Tensor, joined: Tensor | None) -> Any:
    """Run a layer on the maps as a sequence (clips, frames, features), with any encoder's features appended.

    The layer runs in its own precision, without autocast, since a recurrence compounds rounding errors.
    """
    sequence = maps.permute(0, 3, 2, 1).flatten(2)
    if joined is not None:
        if (steps := sequence.shape[1]) != joined.shape[1]:  # A clip branch may pool time in its own way.
            joined = nn.functional.adaptive_avg_pool1d(joined.mT, steps).mT
        sequence = torch.cat([sequence, joined.to(sequence.dtype)], 2)
    own = (tensor.dtype for tensor in chain(layer.parameters(), layer.buffers()) if tensor.is_floating_point())
    with without_autocast(sequence):
        return layer(sequence.to(next(own, torch.promote_types(sequence.dtype, torch.float32))), audible)


def _as_maps(sequence: Tensor) -> Tensor:
    """(clips, frames, features) -> maps of one band, whose channels are the features."""
    return sequence.mT[:, :, None]


class Network(nn.Module):
    def __init__(self, settings: NetworkSettings, tasks: Mapping[str, TaskSpec], built_for: Sequence[str] = ()) -> None:
        """Build a branch for each of the `tasks`, of which the first is the main task.

        A user's own network may have layers for tasks whose branches were removed. `built_for` then names all the tasks
        that it was built for.
        """
        super().__init__()
        self.settings = settings
        self.tasks = dict(tasks)
        self.built_for: tuple[str, ...] = ()
        self.scaling = Scaling(settings)
        self.shared: Trunk | OwnNetwork
        if part := settings.network and settings.network.part:
            self.built_for = tuple(dict.fromkeys([*built_for, *tasks]))
            self.shared = OwnNetwork(part, settings.input_shape, settings.time_stride, self.built_for)
            shapes = {name: MapShape(self.shared.features_out[name], 1, settings.clip_frames) for name in tasks}
        else:
            self.shared, shape = Trunk.of(settings)
            shapes = dict.fromkeys(tasks, shape)
        self.branches = nn.ModuleDict()
        for name, task in tasks.items():
            if not name or "." in name or hasattr(self.branches, name):
                raise UserError(f"PyTorch cannot name a branch {name!r}; give that task another name")
            self.branches[name] = Branch(settings, task, shapes[name])
        self.joining = None
        if settings.encoder:
            from mtl_sed.nn.joining import Joining  # Imported late, so that models without an encoder start no slower.

            self.joining = Joining(settings.encoder, settings.head_dropout)
        use_fast_forms(self)

    def forward(
        self, mels: Tensor, audible: Tensor, tasks: Collection[str] | None = None, encoded: Tensor | None = None
    ) -> dict[str, Outputs]:
        """Return each task's logits for mel magnitudes (clips, bands, input frames).

        `audible`, (clips, frames), is False on padding. A network with an encoder also needs the encoder's frames in
        `encoded`, (clips, frames, features).
        """
        if self.joining and encoded is None:
            raise UserError("this network has an encoder, so it needs encoded=batch.encoded beside the mels")
        joined = [self.joining(encoded)] if self.joining else []
        shared = self.shared(self.scaling(mels), audible, *(joined if isinstance(self.shared, Trunk) else ()))
        maps = {task: shared if isinstance(shared, Tensor) else _as_maps(shared[task]) for task in tasks or self.tasks}
        branches = [partial(self.branches[task], maps[task], audible, *joined) for task in maps]
        return dict(zip(maps, side_by_side(branches, [audible, *joined, *maps.values()]), strict=True))

    def probabilities(self, logits: Mapping[str, Outputs]) -> dict[str, Outputs]:
        return {name: outputs.probabilities(self.tasks[name].is_exclusive) for name, outputs in logits.items()}

    @property
    def classes(self) -> dict[str, tuple[str, ...]]:
        return {name: task.classes for name, task in self.tasks.items()}

    @property
    def pretrained_parameters(self) -> list[nn.Parameter]:
        """The parameters of an encoder's fine-tuned layers, which have a learning rate of their own."""
        return list(self.joining.learning.parameters()) if self.joining else []

    @property
    def main_task(self) -> str:
        return next(iter(self.tasks))

    @property
    def kept_tasks(self) -> list[str]:
        """The tasks that a detector reports. The others only help training."""
        return [name for name, task in self.tasks.items() if task.is_kept]

    def keeping(self, tasks: Collection[str]) -> "Network":
        """Return a copy of the network that has only these tasks' branches."""
        network = copy.deepcopy(self)
        for task in set(self.tasks) - set(tasks):
            del network.branches[task], network.tasks[task]
        return network
