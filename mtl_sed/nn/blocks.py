"""The papers' blocks. Each maps (clips, channels, bands, frames) to the same, pooled by (bands, frames)."""

from torch import Tensor, nn

GATE_NORM_EPSILON = 1e-3


class PaddedConv(nn.Conv2d):
    """A convolution that keeps the number of bands and frames."""

    def __init__(self, channels_in: int, channels: int, kernel: tuple[int, int] = (3, 3), bias: bool = True) -> None:
        super().__init__(channels_in, channels, kernel, padding=(kernel[0] // 2, kernel[1] // 2), bias=bias)


class GatedPool(nn.Module):
    """Batch norm, a gated linear unit, dropout and average pooling."""

    def __init__(self, channels: int, pooling: tuple[int, int], dropout: float, norm_momentum: float) -> None:
        super().__init__()
        self.norm = nn.BatchNorm2d(channels, eps=GATE_NORM_EPSILON, momentum=norm_momentum)
        self.linear = nn.Linear(channels, channels)
        self.dropout = nn.Dropout(dropout)
        self.pooling = pooling

    def forward(self, maps: Tensor) -> Tensor:
        normalised = self.norm(maps).movedim(1, -1)
        gated = self.dropout(self.linear(normalised) * normalised.sigmoid())
        return nn.functional.avg_pool2d(gated.movedim(-1, 1), self.pooling)


class GatedBlock(nn.Module):
    """The block of the DCASE baseline, and with a frequency-dynamic convolution that of the FDY-CRNN."""

    def __init__(self, conv: nn.Module, pool: GatedPool) -> None:
        super().__init__()
        self.conv = conv
        self.pool = pool

    def forward(self, maps: Tensor) -> Tensor:
        return self.pool(self.conv(maps))


class MaxBlock(nn.Module):
    """The block of the events-and-scenes network (Tonami et al., 2019)."""

    def __init__(self, conv: PaddedConv, pooling: tuple[int, int], dropout: float, norm_momentum: float) -> None:
        super().__init__()
        self.conv = conv
        self.norm = nn.BatchNorm2d(conv.out_channels, momentum=norm_momentum)
        self.pool = nn.MaxPool2d(pooling)
        self.dropout = nn.Dropout(dropout)

    def forward(self, maps: Tensor) -> Tensor:
        return self.dropout(self.pool(self.norm(self.conv(maps)).relu()))


class Cnn14Block(nn.Module):
    """A block of PANNs' CNN14 (Kong et al., 2020), under its published tensor names."""

    def __init__(
        self, channels_in: int, channels: int, pooling: tuple[int, int], dropout: float, norm_momentum: float
    ) -> None:
        super().__init__()
        self.conv1 = PaddedConv(channels_in, channels, bias=False)
        self.bn1 = nn.BatchNorm2d(channels, momentum=norm_momentum)
        self.conv2 = PaddedConv(channels, channels, bias=False)
        self.bn2 = nn.BatchNorm2d(channels, momentum=norm_momentum)
        self.pool = nn.AvgPool2d(pooling)
        self.dropout = nn.Dropout(dropout)

    def forward(self, maps: Tensor) -> Tensor:
        maps = self.bn1(self.conv1(maps)).relu_()
        maps = self.bn2(self.conv2(maps)).relu_()
        return self.dropout(self.pool(maps))
