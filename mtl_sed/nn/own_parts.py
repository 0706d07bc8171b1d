"""A user's own block, sequence model, network or encoder. Each is tried on random input as soon as it is built."""

import copy
import inspect
import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm
from torch.utils._pytree import tree_leaves

from mtl_sed.core.errors import UserError, some
from mtl_sed.core.parts import Part, Role, described

BLOCK = Role(
    "A block is a torch.nn.Module, made from `channels_in`, `channels` and `pooling`, that maps "
    "(clips, channels_in, bands, frames) to (clips, channels, bands // pooling[0], frames // pooling[1])",
    nn.Module,
)
SEQUENCE = Role(
    "A sequence model is a torch.nn.Module, made from `features`, that maps (clips, frames, features) to "
    "(clips, frames, any number of features)",
    nn.Module,
)
NETWORK = Role(
    "A network is a torch.nn.Module, made from any of `bands`, `channels`, `stride` and `tasks`, that maps "
    "(clips, channels, bands, input frames) to (clips, input frames // stride, features), or to a dict of those by "
    "task; to change the stride, write +model.network.stride=N",
    nn.Module,
)
ENCODER = Role(
    "An encoder is a torch.nn.Module with a `sample_rate`, that maps (clips, samples) to (clips, frames, features), "
    "with frames that divide the clip evenly",
    nn.Module,
)
TRIAL_CLIPS = 2


class _OwnPart(nn.Module):
    def __init__(self, part: Part, role: Role, given: Mapping[str, Any], offered: Mapping[str, Any]) -> None:
        super().__init__()
        self.target, self.role = part.target, role
        with self._blamed("cannot be made"):
            self.own: nn.Module = part.build(role, given, offered)
        self.takes_audible = role in (SEQUENCE, NETWORK) and "audible" in inspect.signature(self.own.forward).parameters

    def forward(self, input: Tensor, audible: Tensor | None = None) -> Any:
        """Call the user's module on a contiguous input, since its code may take views of it."""
        return self.own(input.contiguous(), **({"audible": audible} if self.takes_audible else {}))

    @torch.no_grad()
    def _tried(self, shape: tuple[int, ...], frames: int) -> Any:
        """Check the part on a few random clips of this shape, and return its output.

        Its training modes, its running statistics and the random number generator are left as they were.
        """
        self._trial_shape = (TRIAL_CLIPS, *shape)
        modes = {module: module.training for module in self.modules()}
        with torch.random.fork_rng(devices=[]), self._blamed(f"fails on a tensor of shape {self._trial_shape}"):
            self.eval()
            clips, audible = torch.randn(self._trial_shape), torch.ones(TRIAL_CLIPS, frames, dtype=torch.bool)
            trials = (clips.clone(), *(clip.expand_as(clips) for clip in clips))
            output, *alone = (self._with_the_same_draws(trial, audible) for trial in trials)
        for module, is_training in modes.items():
            module.training = is_training
        for index, repeated in enumerate(alone):
            for together, apart in zip(tree_leaves(output), tree_leaves(repeated), strict=True):
                has_clips = isinstance(together, Tensor) and together.shape[:1] == (TRIAL_CLIPS,)
                if has_clips and not torch.allclose(together[index], apart[index], 1e-3, 1e-4, equal_nan=True):
                    raise UserError(f"{self.target} lets one clip change the outputs for another. {self._mixing()}")
        with self._blamed("cannot be copied, as the teacher and the detector have to be"):
            copy.deepcopy(self.own, {id(weight): weight for weight in self.own.parameters()})
        if odd := [key for key, value in self.own.state_dict().items() if not isinstance(value, Tensor)]:
            raise self.role.broken(self.target, f"cannot be stored, since {some(odd)} in its state_dict is no tensor")
        return output

    def _mixing(self) -> str:
        """Name the likely reason why a clip's output depends on the other clips in its batch."""
        if any(isinstance(module, _BatchNorm) and module.running_mean is None for module in self.modules()):
            return "A batch norm needs track_running_stats=True, or it uses the batch's statistics in detection too"
        return "The first axis holds the clips, so an RNN or attention layer needs batch_first=True"

    def _with_the_same_draws(self, input: Tensor, audible: Tensor) -> Any:
        with torch.random.fork_rng(devices=[]):
            return self(input, audible)

    def _require_shape(self, output: Any, *sizes: int | None) -> tuple[int, ...]:
        """Check one clip's output shape against `sizes`, where None allows any size, and return that shape."""
        wanted = (TRIAL_CLIPS, *sizes)
        found = tuple(output.shape) if isinstance(output, Tensor) else ()
        if len(found) != len(wanted) or any(size not in (None, has) for size, has in zip(wanted, found, strict=True)):
            shape = ", ".join(str(size or "features") for size in wanted)
            problem = f"gave {described(output)} for a tensor of shape {self._trial_shape}, in place of ({shape})"
            raise self.role.broken(self.target, problem)
        return found[1:]

    @contextmanager
    def _blamed(self, problem: str) -> Iterator[None]:
        try:
            yield
        except UserError:
            raise
        except Exception as error:
            raise self.role.broken(self.target, f"{problem}: {type(error).__name__}: {error}".rstrip(".")) from error


class OwnBlock(_OwnPart):
    def __init__(
        self, part: Part, shape: tuple[int, int, int], channels: int, pooling: tuple[int, int], dropout: float
    ) -> None:
        """`shape` is the shape of the block's input: channels, bands and frames."""
        channels_in, bands, frames = shape
        given = {"channels_in": channels_in, "channels": channels, "pooling": pooling}
        super().__init__(part, BLOCK, given, {"dropout": dropout})
        self._require_shape(self._tried(shape, frames), channels, bands // pooling[0], frames // pooling[1])


class OwnSequence(_OwnPart):
    def __init__(self, part: Part, frames: int, features: int) -> None:
        super().__init__(part, SEQUENCE, {}, {"features": features})
        _, self.features_out = self._require_shape(self._tried((frames, features), frames), frames, None)


class OwnEncoder(_OwnPart):
    shortest_seconds = 0.0

    def __init__(self, part: Part) -> None:
        super().__init__(part, ENCODER, {}, {})
        rate = getattr(self.own, "sample_rate", None)
        if not (isinstance(rate, int) and rate > 0):
            raise ENCODER.broken(self.target, "has no sample_rate in whole hertz")
        self.sample_rate, self.longest_seconds = rate, float(getattr(self.own, "longest_seconds", math.inf))
        self.eval()

    @torch.no_grad()
    def features_of(self, seconds: float) -> int:
        noise = np.random.default_rng(0).uniform(-0.1, 0.1, round(seconds * self.sample_rate)).astype(np.float32)
        return self.frames(noise, torch.device("cpu"))[0].shape[1]

    def frames(
        self, waveform: np.ndarray, device: torch.device, outputs: Sequence[int] = ()
    ) -> tuple[Tensor, float, float]:
        """Encode a waveform. Return its frames, the seconds per frame, and the time of the first frame's middle."""
        with self._blamed(f"fails on a tensor of shape {(1, len(waveform))}"):
            found = self(torch.from_numpy(waveform)[None].to(device))
        if not (isinstance(found, Tensor) and found.ndim == 3 and len(found) == 1 and found.numel()):
            raise ENCODER.broken(self.target, f"gave {described(found)} for a tensor of shape {(1, len(waveform))}")
        seconds = len(waveform) / self.sample_rate / found.shape[1]
        return found[0], seconds, seconds / 2


class OwnNetwork(_OwnPart):
    def __init__(self, part: Part, shape: tuple[int, int, int], stride: int, tasks: Collection[str]) -> None:
        """`shape` is the shape of the network's input: channels, bands and frames."""
        channels, bands, frames = *shape[:2], shape[2] // stride
        super().__init__(part, NETWORK, {}, {"bands": bands, "channels": channels, "stride": stride, "tasks": [*tasks]})
        self.tasks = tuple(tasks)
        sequences = self._tried(shape, frames)
        if lacking := [task for task in tasks if task not in sequences]:
            raise NETWORK.broken(self.target, f"gave a dict without {some(lacking)}")
        self.features_out = {task: self._require_shape(sequences[task], frames, None)[1] for task in tasks}

    def forward(self, input: Tensor, audible: Tensor | None = None) -> Mapping[str, Tensor]:
        """Return each task's sequence, (clips, frames, features)."""
        output = super().forward(input, audible)
        return output if isinstance(output, Mapping) else dict.fromkeys(self.tasks, output)
