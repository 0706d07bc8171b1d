"""The trainable part of a pretrained encoder: any layers that are fine-tuned, and a projection of their frames."""

import torch
from torch import Tensor, nn

from mtl_sed.nn.encoder_families import learning_layers
from mtl_sed.nn.encoder_settings import EncoderSpec

SMALLEST_DEVIATION = 0.01  # A feature that is constant throughout training must not amplify whatever it meets later.


class Joining(nn.Module):
    def __init__(self, spec: EncoderSpec, dropout: float) -> None:
        super().__init__()
        self.spec, features = spec, spec.features * len(spec.layers)
        self.learning = learning_layers(spec)
        self.mean, self.deviation = nn.Buffer(torch.zeros(features)), nn.Buffer(torch.ones(features))
        self.dropout = nn.Dropout(dropout)
        self.projection = nn.Linear(features, spec.width)

    def forward(self, encoded: Tensor) -> Tensor:
        """The frozen encoder's (clips, frames, features) -> (clips, frames, width)."""
        return self.projection(self.dropout((self._states(encoded) - self.mean) / self.deviation))

    @torch.no_grad()
    def standardise_by(self, encoded: Tensor, audible: Tensor) -> None:
        """Store each feature's mean and deviation. Unscaled, a transformer's few largest would drown the rest."""
        deviation, mean = torch.std_mean(self._states(encoded)[audible], 0, correction=0)
        self.mean.copy_(mean)
        self.deviation.copy_(deviation.clamp(min=SMALLEST_DEVIATION))

    def _states(self, encoded: Tensor) -> Tensor:
        """Concatenate the outputs of the layers in use, each normalised frame by frame as the next layer would."""
        spec = self.spec
        states = dict(zip(spec.frozen_outputs, encoded.to(self.mean.dtype).split(spec.features, 2), strict=True))
        for below, layer in enumerate(self.learning, spec.frozen_depth):
            states[below + 1] = layer(states[below], None)
        return torch.cat([nn.functional.layer_norm(states[number], [spec.features]) for number in spec.layers], 2)
