"""A gated block's norm, gate, dropout and pooling in one kernel.

As stock layers these write a dozen full-size maps. Here one kernel goes from the convolution's output to the pooled
map, and the backward pass recomputes what lies between.
"""

from types import ModuleType
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from mtl_sed.distributed import ranks
from mtl_sed.nn.blocks import GatedPool
from mtl_sed.nn.fast.backends import gate_kernels
from mtl_sed.nn.fast.kernels.gate import Layout
from mtl_sed.nn.fast.kernels.vectors import widened
from mtl_sed.nn.fast.layout import channels_first, channels_last
from mtl_sed.nn.norm import batch_moments, running_moments


class _Pass(NamedTuple):
    """What one call needs besides the tensors that have gradients."""

    kernels: ModuleType
    mean: Tensor
    inverse_deviation: Tensor
    points: Tensor | None  # of the batch that gave those two, or None for the running ones
    share: float  # of a value in its window's mean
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
        mean, variance, points = _moments(kernels, rows, norm) if norm.training else (*running_moments(norm), None)
        keys = torch.empty(len(rows), dtype=torch.int64, device=y.device)  # which only dropout reads
        call = _Pass(
            kernels,
            widened(mean),
            widened((variance + norm.eps).rsqrt()),
            points,
            1 / (self.pooling[0] * self.pooling[1] * (1 - dropout)),
            keys.random_(2**32) if dropout else keys,
            Layout(bands, *self.pooling, int(dropout * 2**32)),
        )
        vectors = map(widened, (norm.weight, norm.bias, self.linear.bias))
        pooled = _FusedGate.apply(rows, *vectors, widened(self.linear.weight, 2), call)
        return pooled.unflatten(0, (clips, -1))[..., :channels]


def _moments(kernels: ModuleType, rows: Tensor, norm: nn.BatchNorm2d) -> tuple[Tensor, Tensor, Tensor]:
    sums = norm.weight.new_zeros(len(rows), 2, rows.shape[-1])
    kernels.sums_and_squares(rows, sums)
    mean, variance, points = batch_moments(
        norm, rows.shape[:2].numel(), *sums.sum(0, dtype=torch.float64)[:, : norm.num_features]
    )
    return mean, variance, points[0]


class _FusedGate(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, y: Tensor, gain: Tensor, offset: Tensor, bias: Tensor, weight: Tensor, call: _Pass) -> Tensor:
        (rows, frames, channels), layout, kernels = y.shape, call.layout, call.kernels
        scale = gain * call.inverse_deviation
        terms = torch.stack([scale, offset - call.mean * scale, bias, torch.full_like(scale, call.share)])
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
        sums, scale = parts.sum(0), terms[0]
        grad_offset, grad_times_y, grad_bias = sums[:3]
        grad_gain = (grad_times_y - call.mean * grad_offset) * call.inverse_deviation
        grad_sums = torch.stack([grad_gain, grad_offset])
        mean_grad_gain, mean_grad = 0 * grad_sums if call.points is None else ranks.summed(grad_sums) / call.points
        slope = -scale * mean_grad_gain * call.inverse_deviation
        kernels.through_norm(grad_y, y, torch.stack([scale, slope, -scale * mean_grad - slope * call.mean]))
        return grad_y, grad_gain, grad_offset, grad_bias, sums[3:], None
