"""From a branch's feature sequence to its logits."""

import torch
from pydantic import PositiveInt
from torch import Tensor, nn
from torch.nn.functional import logsigmoid

from mtl_sed.core.batch import Outputs
from mtl_sed.core.settings import Settings
from mtl_sed.nn.gru import BiGru


class FrameHeadSettings(Settings):
    gru_units: PositiveInt
    gru_layers: PositiveInt
    hidden_units: PositiveInt | None
    attention: bool  # otherwise a clip's score is its highest frame's

    def gru(self, features: int) -> BiGru:
        return BiGru(features, self.gru_units, self.gru_layers)


class ClipHeadSettings(Settings):
    hidden_units: PositiveInt | None
    flatten: bool  # otherwise the mean over time


def _classifier(features: int, hidden_units: int | None, classes: int) -> nn.Module:
    if hidden_units is None:
        return nn.Linear(features, classes)
    return nn.Sequential(nn.Linear(features, hidden_units), nn.ReLU(), nn.Linear(hidden_units, classes))


class FrameHead(nn.Module):
    """A BiGRU, a sigmoid layer for frames, and pooling of the frames into clip scores."""

    def __init__(self, settings: FrameHeadSettings, gru: nn.Module, classes: int, dropout: float) -> None:
        super().__init__()
        self.gru = gru
        self.dropout = nn.Dropout(dropout)
        self.frames = _classifier(2 * settings.gru_units, settings.hidden_units, classes)
        self.attention = nn.Linear(2 * settings.gru_units, classes) if settings.attention else None

    def forward(self, sequence: Tensor, audible: Tensor) -> Outputs:
        """(clips, frames, features) and (clips, frames)."""
        states = self.dropout(self.gru(sequence))
        frames, padding = self.frames(states), ~audible[..., None]
        if self.attention is None:
            return Outputs(frames, frames.masked_fill(padding, -torch.inf).amax(1))
        log_weights = self.attention(states).log_softmax(-1).masked_fill(padding, -torch.inf)
        # The logit of sum(w * p) / sum(w), which stays finite when p rounds to 0 or 1.
        present = (log_weights + logsigmoid(frames)).logsumexp(1)
        absent = (log_weights + logsigmoid(-frames)).logsumexp(1)
        return Outputs(frames, present - absent)


class ClipHead(nn.Module):
    def __init__(self, settings: ClipHeadSettings, steps: int, features: int, classes: int, dropout: float) -> None:
        super().__init__()
        self.flatten = settings.flatten
        self.dropout = nn.Dropout(dropout)
        self.clip = _classifier(steps * features if self.flatten else features, settings.hidden_units, classes)

    def forward(self, sequence: Tensor, audible: Tensor) -> Outputs:
        """(clips, steps, features) and (clips, frames)."""
        if self.flatten:
            summary = sequence.flatten(1)
        else:
            weights = nn.functional.adaptive_avg_pool1d(audible.to(sequence.dtype), sequence.shape[1])[..., None]
            summary = (weights * sequence).sum(1) / weights.sum(1)
        return Outputs(None, self.clip(self.dropout(summary)))
