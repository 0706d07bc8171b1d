"""Frequency-dynamic convolution (Nam et al., 2022)."""

import math

import torch
from torch import Tensor, nn

KERNELS = 4
TEMPERATURE = 31


class FrequencyDynamicConv(nn.Module):
    """Four 3 by 3 convolutions, whose outputs are weighted anew for each clip and band."""

    def __init__(self, channels_in: int, channels_out: int) -> None:
        super().__init__()
        hidden = max(channels_in // 4, 4)
        self.attention = nn.Sequential(
            nn.Conv1d(channels_in, hidden, 3, padding=1, bias=False),
            nn.BatchNorm1d(hidden),
            nn.ReLU(),
            nn.Conv1d(hidden, KERNELS, 1),
        )
        he_deviation = math.sqrt(2 / (9 * channels_in))
        self.kernels = nn.Parameter(he_deviation * torch.randn(KERNELS, 3, 3, channels_in, channels_out))

    def forward(self, maps: Tensor) -> Tensor:
        """(clips, channels_in, bands, frames) -> (clips, channels_out, bands, frames)."""
        weights = self.kernel_weights(maps.mean(3))
        kernels = self.kernels.permute(0, 4, 3, 1, 2).flatten(0, 1)
        outputs = nn.functional.conv2d(maps, kernels, padding=1).unflatten(1, (KERNELS, -1))
        return (outputs * weights[:, :, None, :, None]).sum(1)

    def kernel_weights(self, profile: Tensor) -> Tensor:
        """Weight the kernels by the maps' mean over time: (clips, channels_in, bands) -> (clips, kernels, bands)."""
        return (self.attention(profile) / TEMPERATURE).softmax(1)
