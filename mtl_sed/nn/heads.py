"""From a branch's feature sequence to its logits."""

import torch
from torch import Tensor, nn
from torch.nn.functional import logsigmoid

from mtl_sed.batch import Logits


class FrameHead(nn.Module):
    """A BiGRU, a sigmoid layer for frames, and attention that pools the frames into clip scores."""

    def __init__(self, features: int, units: int, layers: int, classes: int, dropout: float) -> None:
        super().__init__()
        self.gru = nn.GRU(features, units, layers, batch_first=True, bidirectional=True)
        self.dropout = nn.Dropout(dropout)
        self.frames = nn.Linear(2 * units, classes)
        self.attention = nn.Linear(2 * units, classes)

    def forward(self, sequence: Tensor, audible: Tensor) -> Logits:
        """(clips, frames, features) and (clips, frames)."""
        states = self.dropout(self.gru(sequence)[0])
        frames = self.frames(states)
        log_weights = self.attention(states).log_softmax(-1).masked_fill(~audible[..., None], -torch.inf)
        # The logit of sum(w * p) / sum(w), which stays finite when p rounds to 0 or 1.
        present = (log_weights + logsigmoid(frames)).logsumexp(1)
        absent = (log_weights + logsigmoid(-frames)).logsumexp(1)
        return Logits(frames, present - absent)


class ClipHead(nn.Module):
    """A linear layer on the mean over time."""

    def __init__(self, features: int, classes: int, dropout: float) -> None:
        super().__init__()
        self.dropout = nn.Dropout(dropout)
        self.clip = nn.Linear(features, classes)

    def forward(self, sequence: Tensor, audible: Tensor) -> Logits:
        """(clips, steps, features) and (clips, frames)."""
        weights = nn.functional.adaptive_avg_pool1d(audible.to(sequence.dtype), sequence.shape[1])[..., None]
        return Logits(None, self.clip(self.dropout((weights * sequence).sum(1) / weights.sum(1))))
