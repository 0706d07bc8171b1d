"""A gated block's norm, gate, dropout and pooling in one kernel.

As stock layers these write a dozen full-size maps. Here one kernel goes from the convolution's output to the pooled
map, and the backward pass recomputes what lies between.
"""

from types import ModuleType
from typing import Any, NamedTuple

import torch
from torch import Tensor

from mtl_sed.nn.blocks import GatedPool
from mtl_sed.nn.fast.backends import gate_kernels
from mtl_sed.nn.fast.kernels.gate import Layout
from mtl_sed.nn.fast.kernels.vectors import widened
from mtl_sed.nn.fast.layout import channels_first, channels_last
from mtl_sed.nn.fast.moments import Moments


class _Pass(NamedTuple):
    """What one call needs besides the tensors that have gradients."""

    kernels: ModuleType
    moments: Moments
    share: float  # a value's weight in its pooling window's mean, including dropout's rescaling
    keys: Tensor
    layout: Layout


class FastGatedPool(GatedPool):
    def forward(self, maps: Tensor) -> Tensor:
        if kernels := gate_kernels(maps):
            return channels_first(self._fused(kernels, channels_last(maps)))
        return super().forward(maps)

    def _fused(self, kernels: ModuleType, y: Tensor) -> Tensor:
        """(clips, bands, frames, channels) -> the same, pooled."""
        (clips, bands, _, channels), norm = y.shape, self.norm
        rows, dropout = widened(y).flatten(0, 1), self.dropout.p if self.dropout.training else 0.0
        # Each row's dropout seed. Without dropout it is never read.
        keys = torch.empty(len(rows), dtype=torch.int64, device=y.device)
        call = _Pass(
            kernels,
            Moments.of(rows, norm, kernels),
            1 / (self.pooling[0] * self.pooling[1] * (1 - dropout)),
            keys.random_(2**32) if dropout else keys,
            Layout(bands, *self.pooling, int(dropout * 2**32)),
        )
        vectors = map(widened, (norm.weight, norm.bias, self.linear.bias))
        pooled = _FusedGate.apply(rows, *vectors, widened(self.linear.weight, 2), call)
        return pooled.unflatten(0, (clips, -1))[..., :channels]


class _FusedGate(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, y: Tensor, gain: Tensor, offset: Tensor, bias: Tensor, weight: Tensor, call: _Pass) -> Tensor:
        (rows, frames, channels), layout, kernels = y.shape, call.layout, call.kernels
        scale, shift = call.moments.scale_and_shift(gain, offset)
        terms = torch.stack([scale, shift, bias, torch.full_like(scale, call.share)])
        pooled_rows = rows // layout.bands * (layout.bands // layout.window_bands)
        pooled = y.new_empty(pooled_rows, frames // layout.window_frames, channels)
        kernels.gate_and_pool(y, terms, kernels.packed(weight.T), call.keys, layout, pooled)
        ctx.call = call
        ctx.save_for_backward(y, terms, weight)
        return pooled

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        call: _Pass = ctx.call
        (y, terms, weight), kernels = ctx.saved_tensors, call.kernels
        grad_y = torch.empty_like(y)  # holds the gradient of the normalised map until its sums are known
        parts = weight.new_zeros(kernels.backward_tasks(y), 3 + len(weight), len(weight))
        weights = kernels.packed(torch.stack([weight.T, weight]))
        kernels.gate_gradients(y, terms, weights, call.keys, call.layout, grads[0].contiguous(), grad_y, parts)
        sums = parts.sum(0)
        grad_gain, grad_offset = call.moments.backward(grad_y, y, sums[:2], terms[0], kernels)
        return grad_y, grad_gain, grad_offset, sums[2], sums[3:], None
