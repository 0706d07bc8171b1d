"""The papers' sequence model."""

from torch import Tensor, nn


class BiGru(nn.GRU):
    def __init__(self, features: int, units: int, layers: int) -> None:
        super().__init__(features, units, layers, batch_first=True, bidirectional=True)
        self.features_out = 2 * units

    def forward(self, sequence: Tensor, audible: Tensor | None = None) -> Tensor:  # type: ignore[override]
        """(clips, frames, features) -> (clips, frames, 2 * units). As in the papers, it reads the padding too."""
        return super().forward(sequence)[0]
