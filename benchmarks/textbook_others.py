"""The tagger and the events-and-scenes network in stock layers. Maps are (clips, channels, frames, bands)."""

import torch
from torch import Tensor, nn


def _normed(before: int, after: int, kernel: tuple[int, int] = (3, 3), bias: bool = True) -> list[nn.Module]:
    return [nn.Conv2d(before, after, kernel, padding="same", bias=bias), nn.BatchNorm2d(after), nn.ReLU()]


class Tagger(nn.Module):
    def __init__(self, classes: int) -> None:
        super().__init__()
        self.norm = nn.BatchNorm1d(64)
        self.blocks = nn.Sequential()
        channels = (1, 64, 128, 256, 512, 1024, 2048)
        for block in range(6):
            before, after = channels[block : block + 2]
            self.blocks += nn.Sequential(*_normed(before, after, bias=False), *_normed(after, after, bias=False))
            self.blocks += nn.Sequential(nn.AvgPool2d((2 if block < 2 else 1, 2)), nn.Dropout(0.2))
        self.gru = nn.GRU(2048, 1024, num_layers=2, batch_first=True, bidirectional=True)
        self.dropout = nn.Dropout(0.5)
        self.frames = nn.Linear(2048, classes)
        self.attention = nn.Linear(2048, classes)

    def forward(self, features: Tensor) -> Tensor:
        """Log-mels (clips, bands, frames) -> tags' probabilities."""
        maps = self.blocks(self.norm(features).transpose(1, 2)[:, None])
        states = self.dropout(self.gru(maps.squeeze(3).transpose(1, 2))[0])
        weights = torch.softmax(self.attention(states), dim=-1)
        return (torch.sigmoid(self.frames(states)) * weights).sum(1) / weights.sum(1)


class EventsAndScenes(nn.Module):
    def __init__(self, events: int, scenes: int) -> None:
        super().__init__()
        self.shared = nn.Sequential()
        for before, pooling in ((1, 8), (128, 4), (128, 2)):
            self.shared += nn.Sequential(*_normed(before, 128, (1, 3)), nn.MaxPool2d((1, pooling)))
        self.gru = nn.GRU(128, 32, batch_first=True, bidirectional=True)
        self.events = nn.Sequential(nn.Linear(64, 32), nn.ReLU(), nn.Linear(32, events))
        self.scene = nn.Sequential(*_normed(128, 64), nn.MaxPool2d((10, 1)), *_normed(64, 16), nn.MaxPool2d((5, 1)))
        self.scene += nn.Sequential(nn.Flatten(), nn.Linear(160, scenes))

    def forward(self, features: Tensor) -> tuple[Tensor, Tensor]:
        """Log-mels (clips, bands, frames) -> the logits of events and of scenes."""
        maps = self.shared(features.transpose(1, 2)[:, None])
        return self.events(self.gru(maps.squeeze(3).transpose(1, 2))[0]), self.scene(maps)
