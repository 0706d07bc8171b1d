"""The rest of a block after its convolution: batch norm, gated linear unit, dropout and average pooling.

Done one at a time these write a dozen full-size maps. Here they run on chunks that fit the cache, and the
backward pass recomputes them from the convolution's output.
"""

from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from mtl_sed import ranks
from mtl_sed.nn.chunks import clip_chunks
from mtl_sed.nn.norm import BatchNorm
from mtl_sed.nn.precision import without_autocast

NORM_EPSILON = 1e-3
BYTE_VALUES = 256


class _Pass(NamedTuple):
    """What one call needs besides the tensors that have gradients."""

    mean: Tensor
    variance: Tensor
    points: Tensor | None  # of the batch that gave the mean and variance, or None for the running ones
    pooling: tuple[int, int]
    dropped: int  # of BYTE_VALUES

    @property
    def divisor(self) -> float:
        return self.pooling[0] * self.pooling[1] * (1 - self.dropped / BYTE_VALUES)


class GatedPool(nn.Module):
    def __init__(self, channels: int, pooling: tuple[int, int], dropout: float, norm_momentum: float) -> None:
        """`pooling` is (bands, frames). `dropout` is rounded to 256ths, so that a random byte decides a value."""
        super().__init__()
        self.norm = BatchNorm(channels, eps=NORM_EPSILON, momentum=norm_momentum)
        self.linear = nn.Linear(channels, channels)
        self.pooling = pooling
        self.dropped = min(round(dropout * BYTE_VALUES), BYTE_VALUES - 1)

    def forward(self, y: Tensor) -> Tensor:
        """(clips, bands, frames, channels) -> the same, pooled."""
        y = y.contiguous()
        with without_autocast(y):
            call = _Pass(*self._statistics(y), self.pooling, self.dropped if self.training else 0)
            return _GatedPool.apply(y, self.norm.weight, self.norm.bias, self.linear.weight, self.linear.bias, call)

    @torch.no_grad()
    def _statistics(self, y: Tensor) -> tuple[Tensor, Tensor, Tensor | None]:
        if not self.training:
            return self.norm.running_mean, self.norm.running_var, None
        sums = y.new_zeros(2, y.shape[-1], dtype=torch.float64)
        for chunk in _chunks(y):
            rows = _rows(y[chunk]).to(self.norm.weight.dtype)
            sums += torch.stack([rows.sum(0), rows.square().sum(0)])
        return self.norm.moments(len(_rows(y)), *sums)


class _GatedPool(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, y: Tensor, gain: Tensor, offset: Tensor, weight: Tensor, bias: Tensor, call: _Pass) -> Tensor:
        scale = gain * (call.variance + NORM_EPSILON).rsqrt()
        gate_terms = [term.to(y.dtype) for term in (scale, offset - call.mean * scale, weight, bias)]
        clips, bands, frames, channels = y.shape
        pooled = y.new_empty(clips, bands // call.pooling[0], frames // call.pooling[1], channels)
        ctx.masks = []
        for chunk in _chunks(y):
            _, linear, gate = _gate(y[chunk], *gate_terms)
            gated = linear.mul_(gate)
            if call.dropped:
                ctx.masks.append(_keep_mask(gated, call.dropped))
                gated *= ctx.masks[-1]
            maps = gated.view_as(y[chunk]).permute(0, 3, 1, 2)
            sums = nn.functional.avg_pool2d(maps, call.pooling, divisor_override=1).permute(0, 2, 3, 1)
            torch.mul(sums, 1 / call.divisor, out=pooled[chunk])
        ctx.call = call
        ctx.save_for_backward(y, scale, *gate_terms)
        return pooled

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        call: _Pass = ctx.call
        y, scale, *gate_terms = ctx.saved_tensors
        weight = gate_terms[2]
        grad_y = torch.empty_like(y)  # holds the gradient of the normalised map until its sums are known
        grad_weight = torch.zeros_like(weight, dtype=scale.dtype)
        grad_bias, grad_offset, grad_times_y = scale.new_zeros(3, len(scale))
        for index, chunk in enumerate(_chunks(y)):
            normalised, linear, gate = _gate(y[chunk], *gate_terms)
            grad_linear = _rows(_unpool(grads[0][chunk] / call.divisor, y[chunk], call.pooling)).mul_(gate)
            if call.dropped:
                grad_linear *= ctx.masks[index]
            grad_weight += grad_linear.T @ normalised
            grad_bias += grad_linear.sum(0)
            # d(linear * gate) = gate * d(linear) + linear * gate * (1 - gate) * d(normalised)
            linear.addcmul_(linear, gate, value=-1)
            grad_normalised = torch.mul(grad_linear, linear, out=_rows(grad_y[chunk])).addmm_(grad_linear, weight)
            grad_offset += grad_normalised.sum(0)
            grad_times_y += torch.mul(grad_normalised, _rows(y[chunk]), out=gate).sum(0)

        inverse_deviation = (call.variance + NORM_EPSILON).rsqrt()
        grad_gain = (grad_times_y - call.mean * grad_offset) * inverse_deviation
        grad_sums = torch.stack([grad_gain, grad_offset])
        mean_grad_gain, mean_grad = 0 * grad_sums if call.points is None else ranks.summed(grad_sums) / call.points
        slope = -scale * mean_grad_gain * inverse_deviation
        intercept = -scale * mean_grad - slope * call.mean
        scale, slope, intercept = (term.to(y.dtype) for term in (scale, slope, intercept))
        for chunk in _chunks(y):
            torch.addcmul(intercept, grad_y[chunk], scale, out=grad_y[chunk]).addcmul_(y[chunk], slope)
        return grad_y, grad_gain, grad_offset, grad_weight, grad_bias, None


def _chunks(y: Tensor) -> list[slice]:
    return clip_chunks(y, 2 * y[0].numel())


def _rows(maps: Tensor) -> Tensor:
    return maps.view(-1, maps.shape[-1])


def _gate(y: Tensor, scale: Tensor, shift: Tensor, weight: Tensor, bias: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    normalised = torch.addcmul(shift, _rows(y), scale)
    return normalised, torch.addmm(bias, normalised, weight.T), normalised.sigmoid()


def _keep_mask(like: Tensor, dropped: int) -> Tensor:
    """Zeros and ones, eight to each number drawn."""
    words = like.new_empty((like.numel() + 7) // 8, dtype=torch.int64).random_(-(2**63), None)
    return words.view(torch.uint8)[: like.numel()].view(like.shape).ge_(dropped)


def _unpool(pooled: Tensor, like: Tensor, pooling: tuple[int, int]) -> Tensor:
    """Repeat each value over its pooling window. What pooling cut off at the edges gets zero."""
    bands, frames = pooled.shape[1] * pooling[0], pooled.shape[2] * pooling[1]
    spread = torch.empty_like(like)
    spread[:, bands:], spread[:, :, frames:] = 0, 0
    windows = spread[:, :bands, :frames].unflatten(2, (-1, pooling[1])).unflatten(1, (-1, pooling[0]))
    windows.copy_(pooled[:, :, None, :, None])
    return spread
