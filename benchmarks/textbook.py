"""The multi-task FDY-CRNN written straight from the papers, with stock layers and no regard for speed.

It shares no code with the package. Tests use it as the oracle for outputs and gradients, and benchmarks as the
baseline. Maps are (clips, channels, frames, bands).
"""

import math

import torch
from torch import Tensor, nn

CHANNELS = (16, 32, 64, 128, 128, 128, 128)
POOLING = ((2, 2), (2, 2), (1, 2), (1, 2), (1, 2), (1, 2), (1, 2))


class MelSpectrogram(nn.Module):
    """128 mel bands of 16 kHz audio, by the same operations as torchaudio's transform of this name."""

    def __init__(self) -> None:
        super().__init__()
        mels = torch.linspace(0, 2595 * math.log10(1 + 8000 / 700), 128 + 2)
        corners, hertz = 700 * (10 ** (mels / 2595) - 1), torch.linspace(0, 8000, 1025)[:, None]
        rising = (hertz - corners[:-2]) / (corners[1:-1] - corners[:-2])
        falling = (corners[2:] - hertz) / (corners[2:] - corners[1:-1])
        self.register_buffer("filters", torch.minimum(rising, falling).clamp(min=0))
        self.register_buffer("window", torch.hamming_window(2048))

    def forward(self, audio: Tensor) -> Tensor:
        """Samples (clips, samples) -> magnitudes (clips, bands, frames)."""
        magnitudes = torch.stft(audio, 2048, hop_length=256, window=self.window, return_complex=True).abs()
        return (magnitudes.transpose(1, 2) @ self.filters).transpose(1, 2)


class DynamicConv(nn.Module):
    def __init__(self, channels_in: int, channels_out: int) -> None:
        super().__init__()
        hidden = max(channels_in // 4, 4)
        self.attention = nn.Sequential(
            nn.Conv1d(channels_in, hidden, 3, padding=1, bias=False),
            nn.BatchNorm1d(hidden),
            nn.ReLU(),
            nn.Conv1d(hidden, 4, 1),
        )
        self.convs = nn.Conv2d(channels_in, 4 * channels_out, 3, padding=1, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        weights = torch.softmax(self.attention(x.mean(2)) / 31, dim=1)
        outputs = self.convs(x).unflatten(1, (4, -1))
        return (outputs * weights[:, :, None, None, :]).sum(1)


class Block(nn.Module):
    def __init__(self, conv: nn.Module, channels: int, pooling: tuple[int, int], dropout: float) -> None:
        super().__init__()
        self.conv = conv
        self.norm = nn.BatchNorm2d(channels, eps=1e-3, momentum=0.99)
        self.linear = nn.Linear(channels, channels)
        self.dropout = nn.Dropout(dropout)
        self.pool = nn.AvgPool2d(pooling)

    def forward(self, x: Tensor) -> Tensor:
        x = self.norm(self.conv(x))
        linear = self.linear(x.permute(0, 2, 3, 1)).permute(0, 3, 1, 2)
        return self.pool(self.dropout(linear * torch.sigmoid(x)))


class Branch(nn.Module):
    def __init__(self, classes: int, dynamic: bool, dropout: float) -> None:
        super().__init__()
        self.blocks = nn.Sequential()
        for before, after, pooling in zip(CHANNELS[:-1], CHANNELS[1:], POOLING[1:], strict=True):
            conv = DynamicConv(before, after) if dynamic else nn.Conv2d(before, after, 3, padding=1)
            self.blocks.append(Block(conv, after, pooling, dropout))
        self.gru = nn.GRU(128, 128, num_layers=2, batch_first=True, bidirectional=True)
        self.dropout = nn.Dropout(dropout)
        self.frames = nn.Linear(256, classes)
        self.attention = nn.Linear(256, classes)

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """The probabilities of frames and of clips."""
        states = self.dropout(self.gru(self.blocks(x).squeeze(3).transpose(1, 2))[0])
        frames = torch.sigmoid(self.frames(states))
        weights = torch.softmax(self.attention(states), dim=-1)
        return frames, (frames * weights).sum(1) / weights.sum(1)


class Textbook(nn.Module):
    def __init__(self, classes: dict[str, int], dynamic: bool = True, dropout: float = 0.5) -> None:
        super().__init__()
        self.shared = Block(nn.Conv2d(1, CHANNELS[0], 3, padding=1), CHANNELS[0], POOLING[0], dropout)
        self.branches = nn.ModuleDict({task: Branch(count, dynamic, dropout) for task, count in classes.items()})

    def forward(self, features: Tensor) -> dict[str, tuple[Tensor, Tensor]]:
        """Normalised log-mels, (clips, bands, frames)."""
        shared = self.shared(features.transpose(1, 2)[:, None])
        return {task: branch(shared) for task, branch in self.branches.items()}


def focal_loss(p: Tensor, y: Tensor, gamma: float = 0.625, zeta: float = 1.0) -> Tensor:
    p = p.clamp(1e-7, 1 - 1e-7)
    return -((1 - p) ** gamma * y * p.log() + p**zeta * (1 - y) * (1 - p).log()).mean()


def task_loss(
    student: tuple[Tensor, Tensor], teacher: tuple[Tensor, Tensor], strong: Tensor, weak: Tensor, consistency: float
) -> Tensor:
    """The batch holds the strongly labelled clips first, then the weakly labelled, then the unlabelled."""
    frames, clips = student
    supervised = focal_loss(frames[: len(strong)], strong) + focal_loss(clips[len(strong) :][: len(weak)], weak)
    mse = nn.functional.mse_loss
    return supervised + consistency * (mse(frames, teacher[0]) + mse(clips, teacher[1]))
