"""The tensors that pass between the data, the network and the objective."""

from collections.abc import Callable
from typing import NamedTuple

from torch import Tensor

from mtl_sed.tasks import is_exclusive


class Targets(NamedTuple):
    """One task's labels. Rows that are not known hold zeros."""

    frames: Tensor  # (clips, frames, classes)
    frames_known: Tensor  # (clips,) bool
    clip: Tensor  # (clips, classes)
    clip_known: Tensor  # (clips,) bool


class Batch(NamedTuple):
    mels: Tensor  # (clips, bands, input frames), linear magnitudes
    audible: Tensor  # (clips, frames) bool, False on padding
    kinds: Tensor  # (clips,) the index in LABEL_KINDS of each clip's kind
    targets: dict[str, Targets]


class Outputs(NamedTuple):
    """One branch's logits, or its probabilities."""

    frames: Tensor | None  # (clips, frames, classes); None for a task that labels whole clips
    clip: Tensor  # (clips, classes)

    def map(self, function: Callable[[Tensor], Tensor]) -> "Outputs":
        return Outputs(None if self.frames is None else function(self.frames), function(self.clip))


def probabilities(task: str, logits: Outputs) -> Outputs:
    if is_exclusive(task):
        return Outputs(None, logits.clip.softmax(-1))
    return logits.map(Tensor.sigmoid)
