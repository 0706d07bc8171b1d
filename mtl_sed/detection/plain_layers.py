"""The layers that have their own kernels, in stock operations on the same parameters, for export."""

import copy
from typing import Any

import torch
from torch import Tensor, nn

from mtl_sed.core.features import FeatureSettings, MelMagnitudes
from mtl_sed.nn.dynamic_conv import KERNELS, TEMPERATURE, FrequencyDynamicConv
from mtl_sed.nn.layout import channels_first, channels_last
from mtl_sed.nn.max_block import MaxBlock
from mtl_sed.nn.network import Network


def with_plain_layers(network: Network) -> Network:
    """Shares the network's parameters, and leaves it as it is."""
    plain = copy.deepcopy(network, {id(parameter): parameter for parameter in network.parameters()})
    forms: dict[type, Any] = {FrequencyDynamicConv: _PlainDynamicConv, MaxBlock: _PlainMaxBlock, nn.GRU: _OnnxGru}
    for parent in list(plain.modules()):
        for name, layer in list(parent.named_children()):
            for kind, form in forms.items():
                if isinstance(layer, kind):
                    parent.add_module(name, form(layer))
    return plain.eval()


class PlainMelMagnitudes(MelMagnitudes):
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


class _PlainDynamicConv(nn.Module):
    def __init__(self, conv: FrequencyDynamicConv) -> None:
        super().__init__()
        self.attention = conv.attention
        self.weight = nn.Buffer(conv.kernels.detach().permute(0, 4, 3, 1, 2).flatten(0, 1))

    def forward(self, maps: Tensor) -> Tensor:
        maps = channels_first(maps)
        weights = (self.attention(maps.mean(3)) / TEMPERATURE).softmax(1)
        outputs = nn.functional.conv2d(maps, self.weight, padding=1).unflatten(1, (KERNELS, -1))
        return channels_last((outputs * weights[:, :, None, :, None]).sum(1))


class _PlainMaxBlock(nn.Module):
    def __init__(self, block: MaxBlock) -> None:
        super().__init__()
        self.conv, self.norm, self.pooling = block.conv, block.norm, block.pool.kernel_size

    def forward(self, maps: Tensor) -> Tensor:
        return channels_last(nn.functional.max_pool2d(self.norm(channels_first(self.conv(maps))), self.pooling).relu())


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

    def forward(self, sequence: Tensor) -> Tensor:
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
