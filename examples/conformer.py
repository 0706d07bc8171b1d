"""A Conformer (Gulati et al., 2020) in place of the GRU. From the checkout's root:

    python train.py experiment=demo +model.sequence._target_=examples.conformer.Conformer

Other keys under `model.sequence` are its arguments, such as `+model.sequence.layers=4`.
"""

from torch import Tensor, nn


class Conformer(nn.Module):
    def __init__(
        self, features: int, width: int = 48, layers: int = 1, heads: int = 4, kernel: int = 7, dropout: float = 0.1
    ) -> None:
        super().__init__()
        self.into = nn.Linear(features, width)
        self.layers = nn.ModuleList(ConformerLayer(width, heads, kernel, dropout) for _ in range(layers))

    def forward(self, sequence: Tensor, audible: Tensor) -> Tensor:
        """(clips, frames, features) -> (clips, frames, width). `audible` is False on padding."""
        sequence = self.into(sequence)
        for layer in self.layers:
            sequence = layer(sequence, audible)
        return sequence


class ConformerLayer(nn.Module):
    """It has no positional encoding, since its convolution tells the order of nearby frames."""

    def __init__(self, width: int, heads: int, kernel: int, dropout: float) -> None:
        super().__init__()
        self.before, self.after = feed_forward(width, dropout), feed_forward(width, dropout)
        self.attention_norm, self.convolution_norm, self.last_norm = (nn.LayerNorm(width) for _ in range(3))
        self.attention = nn.MultiheadAttention(width, heads, batch_first=True)
        self.gate = nn.Sequential(nn.Linear(width, 2 * width), nn.GLU())
        self.convolution = nn.Sequential(
            nn.Conv1d(width, width, kernel, padding="same", groups=width, bias=False),
            nn.BatchNorm1d(width),
            nn.SiLU(),
            nn.Conv1d(width, width, 1),
        )
        self.dropout = nn.Dropout(dropout)

    def forward(self, x: Tensor, audible: Tensor) -> Tensor:
        x = x + self.before(x) / 2
        normed = self.attention_norm(x)
        x = x + self.dropout(self.attention(normed, normed, normed, key_padding_mask=~audible, need_weights=False)[0])
        gated = self.gate(self.convolution_norm(x)) * audible[..., None]
        x = x + self.dropout(self.convolution(gated.mT).mT)
        return self.last_norm(x + self.after(x) / 2)


def feed_forward(width: int, dropout: float) -> nn.Module:
    return nn.Sequential(
        nn.LayerNorm(width), nn.Linear(width, 4 * width), nn.SiLU(), nn.Linear(4 * width, width), nn.Dropout(dropout)
    )
