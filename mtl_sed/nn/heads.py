"""The heads that turn a branch's feature sequence into logits."""

import torch
from pydantic import PositiveInt
from torch import Tensor, nn
from torch.nn.functional import logsigmoid

from mtl_sed.core.batch import Outputs
from mtl_sed.core.settings import Settings
from mtl_sed.core.tasks import TaskSpec


class FrameHeadSettings(Settings):
    gru_units: PositiveInt
    gru_layers: PositiveInt
    hidden_units: PositiveInt | None
    attention: bool  # otherwise a clip's score is its highest frame's


class ClipHeadSettings(Settings):
    hidden_units: PositiveInt | None
    flatten: bool  # otherwise the mean over time


def _classifier(features: int, hidden_units: int | None, classes: int) -> nn.Module:
    if hidden_units is None:
        return nn.Linear(features, classes)
    return nn.Sequential(nn.Linear(features, hidden_units), nn.ReLU(), nn.Linear(hidden_units, classes))


def _last_layer(classifier: nn.Module) -> nn.Module:
    return classifier[-1] if isinstance(classifier, nn.Sequential) else classifier


class FrameHead(nn.Module):
    """A sequence model, a classifier for frames, and pooling of the frames into clip scores."""

    def __init__(
        self, settings: FrameHeadSettings, gru: nn.Module | None, features: int, task: TaskSpec, dropout: float
    ) -> None:
        """`gru` is any sequence model, or None if the tasks share one. `features` is the size of its output."""
        super().__init__()
        self.is_exclusive = task.is_exclusive
        self.gru = gru
        self.dropout = nn.Dropout(dropout)
        self.frames = _classifier(features, settings.hidden_units, len(task.classes))
        has_attention = settings.attention and not task.is_exclusive
        self.attention = nn.Linear(features, len(task.classes)) if has_attention else None

    def forward(self, sequence: Tensor, audible: Tensor) -> Outputs:
        """Return the logits for (clips, frames, features). `audible`, (clips, frames), is False on padding."""
        states = self.dropout(sequence if self.gru is None else self.gru(sequence, audible))
        frames, padding = self.frames(states), ~audible[..., None]
        if self.is_exclusive:  # The softmax of these clip logits is the mean of the frames' probabilities.
            return Outputs(frames, frames.log_softmax(-1).masked_fill(padding, -torch.inf).logsumexp(1))
        if self.attention is None:
            return Outputs(frames, frames.masked_fill(padding, -torch.inf).amax(1))
        log_weights = self.attention(states).log_softmax(-1).masked_fill(padding, -torch.inf)
        # The logit of sum(w * p) / sum(w), which stays finite when p rounds to 0 or 1.
        present = (log_weights + logsigmoid(frames)).logsumexp(1)
        absent = (log_weights + logsigmoid(-frames)).logsumexp(1)
        return Outputs(frames, present - absent)

    def class_layers(self) -> list[nn.Module]:
        """Return the layers whose weights have a row for each class."""
        return [_last_layer(self.frames), *([] if self.attention is None else [self.attention])]


class ClipHead(nn.Module):
    def __init__(self, settings: ClipHeadSettings, steps: int, features: int, classes: int, dropout: float) -> None:
        super().__init__()
        self.flatten = settings.flatten
        self.dropout = nn.Dropout(dropout)
        self.clip = _classifier(steps * features if self.flatten else features, settings.hidden_units, classes)

    def forward(self, sequence: Tensor, audible: Tensor) -> Outputs:
        """Return clip logits for (clips, steps, features). `audible`, (clips, frames), is False on padding."""
        if self.flatten:
            summary = sequence.flatten(1)
        else:
            weights = nn.functional.adaptive_avg_pool1d(audible.to(sequence.dtype), sequence.shape[1])[..., None]
            summary = (weights * sequence).sum(1) / weights.sum(1)
        return Outputs(None, self.clip(self.dropout(summary)))

    def class_layers(self) -> list[nn.Module]:
        """Return the layers whose weights have a row for each class."""
        return [_last_layer(self.clip)]
