"""The two layers that export writes in its own way: the GRU and the Fourier transform."""

import copy

import torch
from torch import Tensor, nn

from mtl_sed.core.features import FeatureSettings, MelMagnitudes
from mtl_sed.nn.fast.swap import use_plain_forms
from mtl_sed.nn.gru import BiGru
from mtl_sed.nn.network import Network


def exportable(network: Network) -> Network:
    """Return a copy of the network in plain layers. The copy shares its parameters; the original is unchanged."""
    plain = use_plain_forms(copy.deepcopy(network, {id(parameter): parameter for parameter in network.parameters()}))
    for parent in list(plain.modules()):
        for name, layer in list(parent.named_children()):
            if type(layer) is BiGru:
                parent.add_module(name, _OnnxGru(layer))
    return plain.eval()


class ConvolvedMelMagnitudes(MelMagnitudes):
    """The Fourier transform as a convolution, which every runtime has, and for any window size."""

    def __init__(self, settings: FeatureSettings) -> None:
        super().__init__(settings)
        waves = torch.fft.rfft(self.window.double().diag()).T
        self.basis = nn.Buffer(torch.cat([waves.real, waves.imag]).float()[:, None].contiguous())

    def powers(self, waveform: Tensor) -> Tensor:
        """(clips, samples) -> (clips, frequencies, frames)."""
        parts = nn.functional.conv1d(waveform[:, None], self.basis, stride=self.settings.hop)
        real, imaginary = (parts * parts).chunk(2, 1)
        return real + imaginary


class _OnnxGru(nn.Module):
    """A BiGRU as ONNX's own operator. Tracing `nn.GRU` steps through every frame, which takes minutes."""

    def __init__(self, gru: nn.GRU) -> None:
        super().__init__()
        self.units = gru.hidden_size
        self.layers = nn.ModuleList()
        for forwards, backwards in zip(gru.all_weights[::2], gru.all_weights[1::2], strict=True):
            # The gates are reset, update and new in PyTorch; ONNX has the first two the other way round.
            inputs, hidden, *biases = (
                torch.stack(pair).unflatten(1, (3, -1))[:, [1, 0, 2]].flatten(1, 2).detach()
                for pair in zip(forwards, backwards, strict=True)
            )
            self.layers.append(nn.ParameterList([inputs, hidden, torch.cat(biases, 1)]))

    def forward(self, sequence: Tensor, audible: Tensor | None = None) -> Tensor:
        states = sequence.transpose(0, 1)
        for weights in self.layers:
            by_direction = torch.onnx.ops.symbolic(
                "GRU",
                (states, *weights.parameters()),
                {"hidden_size": self.units, "direction": "bidirectional", "linear_before_reset": 1},
                dtype=states.dtype,
                shape=(states.shape[0], 2, states.shape[1], self.units),
            )
            states = by_direction.transpose(1, 2).flatten(2)
        return states.transpose(0, 1)
