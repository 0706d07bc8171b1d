"""The tensors that pass between the data, the network and the objective."""

from collections.abc import Callable
from typing import NamedTuple

from torch import Tensor
from torch.utils._pytree import tree_leaves


class Targets(NamedTuple):
    """One task's labels, from 0 to 1. An unknown label is stored as 0, and is left out of the loss."""

    frames: Tensor  # (clips, frames, classes)
    frames_known: Tensor  # (clips, frames, classes) bool
    clip: Tensor  # (clips, classes)
    clip_known: Tensor  # (clips, classes) bool
    is_exclusive: bool = False  # whether exactly one class holds at a time


class Batch(NamedTuple):
    mels: Tensor  # (clips, bands, input frames), linear magnitudes
    audible: Tensor  # (clips, frames) bool, False on padding
    kinds: Tensor  # (clips,) the index in LABEL_KINDS of each clip's kind
    targets: dict[str, Targets]
    indices: Tensor  # (clips,) each clip's place in its set
    stride: int  # input frames to each output frame
    unlabelled: int  # The number of unlabelled clips. Counting them on a GPU would make the host wait.
    encoded: Tensor | None = None  # (clips, frames, features), from a frozen encoder

    def with_encoded(self, change: Callable[[Tensor], Tensor]) -> "Batch":
        """Return the batch with `change` applied to the encoder's frames, if it has any."""
        return self if self.encoded is None else self._replace(encoded=change(self.encoded))

    def tensors(self) -> list[Tensor]:
        return [leaf for leaf in tree_leaves(self) if isinstance(leaf, Tensor)]


class Outputs(NamedTuple):
    """One branch's logits, or its probabilities."""

    frames: Tensor | None  # (clips, frames, classes); None for a task that labels whole clips
    clip: Tensor  # (clips, classes)

    def map(self, function: Callable[[Tensor], Tensor]) -> "Outputs":
        return Outputs(None if self.frames is None else function(self.frames), function(self.clip))

    def probabilities(self, is_exclusive: bool) -> "Outputs":
        """Turn these logits into probabilities."""
        return self.map(lambda logits: logits.softmax(-1) if is_exclusive else logits.sigmoid())
