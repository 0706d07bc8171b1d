"""A gated block's norm, gate, dropout and pooling on the CPU.

As stock layers these write a dozen full-size maps. Here the linear layer, with the norm folded into it, runs on chunks
that fit the cache, a kernel does the rest, and the backward pass recomputes both from the convolution's output.
"""

from typing import Any, NamedTuple

import numba
import numpy as np
import torch
from torch import Tensor, nn

from mtl_sed import ranks
from mtl_sed.nn import gate_kernels
from mtl_sed.nn.chunks import clip_chunks
from mtl_sed.nn.norm import BatchNorm
from mtl_sed.nn.precision import without_autocast

STRETCH = 512  # values that a kernel takes at a time


class _Pass(NamedTuple):
    """What one call needs besides the tensors that have gradients."""

    mean: Tensor
    inverse_deviation: Tensor
    points: Tensor | None  # of the batch that gave those two, or None for the running ones
    pooling: tuple[int, int]
    dropout: float
    keys: np.ndarray  # (clips, bands), of each row's dropout mask

    def kernel_arguments(self, chunk: slice) -> tuple[Any, ...]:
        return self.pooling, len(self.mean), self.keys[chunk], int(self.dropout * 2**32)


def fused_gate(y: Tensor, norm: BatchNorm, linear: nn.Linear, pooling: tuple[int, int], dropout: float) -> Tensor:
    """(clips, bands, frames, channels) -> the same, pooled."""
    y = y.contiguous()
    _use_torchs_threads()
    mean, variance, points = _moments(y, norm) if norm.training else (norm.running_mean, norm.running_var, None)
    keys = torch.randint(2**32, y.shape[:2]).numpy() if dropout else np.zeros(y.shape[:2], np.int64)
    call = _Pass(mean, (variance + norm.eps).rsqrt(), points, pooling, dropout, keys)
    with without_autocast(y):
        return _FusedGate.apply(y, norm.weight, norm.bias, linear.weight, linear.bias, call)


def _moments(y: Tensor, norm: BatchNorm) -> tuple[Tensor, Tensor, Tensor]:
    clips, bands, frames, channels = y.shape
    sums = norm.weight.new_empty(clips, bands, 2, channels)
    gate_kernels.sums_and_squares(_array(y), channels * max(1, STRETCH // channels), sums.numpy())
    return norm.moments(clips * bands * frames, *sums.sum((0, 1), dtype=torch.float64))


class _FusedGate(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, y: Tensor, gain: Tensor, offset: Tensor, weight: Tensor, bias: Tensor, call: _Pass) -> Tensor:
        scale = gain * call.inverse_deviation
        shift = offset - call.mean * scale
        share = torch.full_like(scale, 1 / (call.pooling[0] * call.pooling[1] * (1 - call.dropout)))
        terms, folded = _repeated([scale, shift, bias + weight @ shift, share], call), (weight * scale).T.to(y.dtype)
        clips, bands, frames, channels = y.shape
        pooled = y.new_empty(clips, bands // call.pooling[0], frames // call.pooling[1], channels)
        chunks = clip_chunks(y, 2 * y[0].numel())
        scratch = torch.empty_like(y[chunks[0]])
        for chunk in chunks:
            linear = torch.matmul(y[chunk], folded, out=scratch[: len(y[chunk])])
            maps = _array(y[chunk]), _array(linear), terms, _array(pooled[chunk])
            gate_kernels.gate_and_pool(*maps, *call.kernel_arguments(chunk))
        ctx.call, ctx.terms = call, terms
        ctx.save_for_backward(y, scale, shift, weight, folded)
        return pooled

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        call: _Pass = ctx.call
        y, scale, shift, weight, folded = ctx.saved_tensors
        grad_y = torch.empty_like(y)  # holds the gradient of the normalised map until its sums are known
        sums, linear_times_y = scale.new_zeros(*y.shape[:2], 3, len(scale)), torch.zeros_like(weight)
        chunks = clip_chunks(y, 2 * y[0].numel())
        scratch, rounded_weight = torch.empty_like(y[chunks[0]]), weight.to(y.dtype)
        for chunk in chunks:
            linear = torch.matmul(y[chunk], folded, out=scratch[: len(y[chunk])])
            maps = _array(y[chunk]), _array(linear), ctx.terms, _array(grads[0][chunk].contiguous())
            gate_kernels.gate_gradients(
                *maps, *call.kernel_arguments(chunk), _array(grad_y[chunk]), sums[chunk].numpy()
            )
            grad_y[chunk].flatten(0, 2).addmm_(linear.flatten(0, 2), rounded_weight)
            linear_times_y += (linear.flatten(0, 1).mT @ y[chunk].flatten(0, 1)).sum(0, dtype=weight.dtype)

        # The normalised map's gradient is the gate's share plus the linear layer's, and so are its sums.
        grad_bias, gates_sum, gates_sum_times_y = sums.sum((0, 1))
        grad_offset = gates_sum + grad_bias @ weight
        grad_times_y = gates_sum_times_y + (linear_times_y * weight).sum(0)
        grad_gain = (grad_times_y - call.mean * grad_offset) * call.inverse_deviation
        grad_sums = torch.stack([grad_gain, grad_offset])
        mean_grad_gain, mean_grad = 0 * grad_sums if call.points is None else ranks.summed(grad_sums) / call.points
        slope = -scale * mean_grad_gain * call.inverse_deviation
        terms = _repeated([scale, slope, -scale * mean_grad - slope * call.mean], call)
        gate_kernels.through_norm(_array(grad_y), _array(y), terms)
        return grad_y, grad_gain, grad_offset, linear_times_y * scale + grad_bias.outer(shift), grad_bias, None


def _array(maps: Tensor) -> np.ndarray:
    rows = maps.detach().flatten(2)
    return (rows.view(torch.uint16) if rows.dtype == torch.bfloat16 else rows).numpy()


def _repeated(terms: list[Tensor], call: _Pass) -> np.ndarray:
    """Each channel's terms over a stretch of whole pooling windows."""
    frames = call.pooling[1] * max(1, STRETCH // (call.pooling[1] * len(call.mean)))
    return torch.stack(terms).detach().repeat(1, frames).numpy()


def _use_torchs_threads() -> None:
    threads = torch.get_num_threads()
    numba.set_num_threads(min(threads, numba.config.NUMBA_NUM_THREADS))  # type: ignore[attr-defined]
    if torch.get_num_threads() != threads:  # the two share OpenMP, whose setting Numba changes when it starts
        torch.set_num_threads(threads)
