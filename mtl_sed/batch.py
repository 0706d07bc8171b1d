"""The tensors that pass between the data, the network and the objective."""

from typing import NamedTuple

from torch import Tensor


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


class Logits(NamedTuple):
    """One branch's output."""

    frames: Tensor | None  # (clips, frames, classes); None for a task that labels whole clips
    clip: Tensor  # (clips, classes)
