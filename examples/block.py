"""A residual block with squeeze and excitation (Hu et al., 2018). From the checkout's root:

    python train.py experiment=demo +model.frame_branch.block._target_=examples.block.Residual

The stack's `channels`, `band_pooling` and `time_pooling` still give each block its size.
"""

from torch import Tensor, nn


class Residual(nn.Module):
    def __init__(self, channels_in: int, channels: int, pooling: tuple[int, int], dropout: float) -> None:
        super().__init__()
        self.convolutions = nn.Sequential(
            nn.Conv2d(channels_in, channels, 3, padding=1, bias=False),
            nn.BatchNorm2d(channels),
            nn.ReLU(),
            nn.Conv2d(channels, channels, 3, padding=1, bias=False),
            nn.BatchNorm2d(channels),
        )
        hidden = max(channels // 4, 4)
        self.excitation = nn.Sequential(
            nn.AdaptiveAvgPool2d(1),
            nn.Conv2d(channels, hidden, 1),
            nn.ReLU(),
            nn.Conv2d(hidden, channels, 1),
            nn.Sigmoid(),
        )
        self.shortcut = nn.Conv2d(channels_in, channels, 1)
        self.finish = nn.Sequential(nn.ReLU(), nn.AvgPool2d(pooling), nn.Dropout(dropout))

    def forward(self, maps: Tensor) -> Tensor:
        """(clips, channels_in, bands, frames) -> (clips, channels, bands // pooling[0], frames // pooling[1])."""
        residual = self.convolutions(maps)
        return self.finish(self.shortcut(maps) + residual * self.excitation(residual))
