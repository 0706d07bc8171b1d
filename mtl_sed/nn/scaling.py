"""Scaling mel magnitudes into a network's input."""

import torch
from torch import Tensor, nn

from mtl_sed.core.features import decibels
from mtl_sed.nn.settings import NetworkSettings

SILENCE_MARGIN_DB = 0.1
FAINTEST = 1e-5  # Relative to the loudest frame. Below it there is only rounding, such as a codec leaves in silence.


class Scaling(nn.Module):
    """Turns mels into decibels, standardised for each band or stretched to [-1, 1].

    When scoring, a clip's result never depends on the other clips in its batch.
    """

    mean: Tensor
    deviation: Tensor

    def __init__(self, settings: NetworkSettings) -> None:
        super().__init__()
        self.db_range = settings.features.db_range
        self.contrast, self.any_gain = settings.contrast, settings.any_gain
        self.by_clip = settings.scaling == "clip_range"
        self.norm = nn.BatchNorm1d(settings.features.bands) if settings.scaling == "batch_norm" else None
        self.register_buffer("mean", torch.zeros(settings.features.bands))
        self.register_buffer("deviation", torch.ones(settings.features.bands))

    def forward(self, mels: Tensor) -> Tensor:
        """(clips, bands, frames) -> (clips, channels, bands, frames). In memory the channels are last, for speed."""
        levels = decibels(self._at_usual_level(mels) if self.any_gain else mels, self.db_range).to(self.mean.dtype)
        scaled = self._scaled(levels)
        if not self.contrast:
            return scaled[..., None].movedim(-1, 1)
        heard = (levels.amax(1, keepdim=True) > self.db_range[0] + SILENCE_MARGIN_DB).to(scaled.dtype)  # not padding
        mean = (scaled * heard).sum(2, keepdim=True) / heard.sum(2, keepdim=True).clamp(min=1)
        return torch.stack([scaled, (scaled - mean) * heard], -1).movedim(-1, 1)

    def _at_usual_level(self, mels: Tensor) -> Tensor:
        """Scale each clip to the training set's level.

        A clip's level is the geometric mean of its frames' levels, leaving out digital silence such as padding.
        """
        frames = mels.float().mean(1, keepdim=True)
        heard = frames > FAINTEST * frames.amax(2, keepdim=True)
        level = (frames.where(heard, 1).log().sum(2, keepdim=True) / heard.sum(2, keepdim=True).clamp(min=1)).exp()
        return mels * ((10 ** (self.mean / 20)).mean() / level)

    def _scaled(self, levels: Tensor) -> Tensor:
        if self.norm:
            return self.norm(levels)
        if self.by_clip:
            lowest, highest = levels.amin((1, 2), keepdim=True), levels.amax((1, 2), keepdim=True)
            return 2 * (levels - lowest) / (highest - lowest + 1e-8) - 1
        return (levels - self.mean[:, None]) / self.deviation[:, None]
