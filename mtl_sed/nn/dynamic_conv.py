"""Frequency-dynamic convolution (Nam et al., 2022).

The attention is constant over time, so the kernels are mixed for each clip and band first and applied once.
That is the same function as weighting the four kernels' outputs, at a quarter of the arithmetic.
"""

import math
from typing import Any

import torch
from torch import Tensor, nn

from mtl_sed.nn.chunks import clip_chunks
from mtl_sed.nn.norm import BatchNorm
from mtl_sed.nn.precision import compute_dtype, without_autocast

KERNELS = 4
TEMPERATURE = 31


class FrequencyDynamicConv(nn.Module):
    def __init__(self, channels_in: int, channels_out: int) -> None:
        super().__init__()
        hidden = max(channels_in // 4, 4)
        self.attention = nn.Sequential(
            nn.Conv1d(channels_in, hidden, 3, padding=1, bias=False),
            BatchNorm(hidden),
            nn.ReLU(),
            nn.Conv1d(hidden, KERNELS, 1),
        )
        he_deviation = math.sqrt(2 / (9 * channels_in))
        self.kernels = nn.Parameter(he_deviation * torch.randn(KERNELS, 3, 3, channels_in, channels_out))

    def forward(self, x: Tensor) -> Tensor:
        """(clips, bands, frames, channels_in) -> (clips, bands, frames, channels_out)."""
        dtype = compute_dtype(x)
        with without_autocast(x):
            profile = (x.sum(2) / x.shape[2]).to(self.kernels.dtype)
            weights = (self.attention(profile.mT) / TEMPERATURE).softmax(1).mT
            return _MixedKernelConv.apply(x.to(dtype), weights, self.kernels)


class _MixedKernelConv(torch.autograd.Function):
    """Keeps only its inputs: patches and mixed kernels are cheaper to make again than to fetch from memory."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, weights: Tensor, kernels: Tensor) -> Tensor:
        ctx.save_for_backward(x, weights, kernels)
        basis = kernels.flatten(1).to(x.dtype)
        y = x.new_empty(*x.shape[:3], kernels.shape[-1])
        for chunk in clip_chunks(x, 9 * x[0].numel()):
            mixed = _mix(weights[chunk], basis, y.shape[-1])
            torch.bmm(_patches(x[chunk]), mixed, out=y[chunk].flatten(0, 1))
        return y

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        x, weights, kernels = ctx.saved_tensors
        grad_y = grads[0].contiguous()
        basis = kernels.flatten(1).to(x.dtype)
        grad_x, grad_weights = torch.empty_like(x), torch.empty_like(weights)
        grad_basis = torch.zeros_like(basis, dtype=kernels.dtype)
        for chunk in clip_chunks(x, 9 * x[0].numel()):
            grad_rows = grad_y[chunk].flatten(0, 1)
            grad_mixed = (_patches(x[chunk]).mT @ grad_rows).flatten(1)
            grad_weights[chunk] = (grad_mixed @ basis.T).view_as(weights[chunk])
            grad_basis += weights[chunk].flatten(0, 1).T.to(x.dtype) @ grad_mixed
            grad_patches = grad_rows @ _mix(weights[chunk], basis, grad_y.shape[-1]).mT
            _fold_patches(grad_patches, out=grad_x[chunk])
        return grad_x, grad_weights, grad_basis.view_as(kernels)


def _mix(weights: Tensor, basis: Tensor, channels_out: int) -> Tensor:
    """(clips, bands, kernels) -> (clips * bands, 9 * channels_in, channels_out)."""
    return (weights.flatten(0, 1).to(basis.dtype) @ basis).unflatten(1, (-1, channels_out))


def _patches(x: Tensor) -> Tensor:
    """(clips, bands, frames, channels) -> each point's 3x3 neighbourhood, (clips * bands, frames, 9 * channels)."""
    clips, bands, frames, channels = x.shape
    windows = nn.functional.pad(x, (0, 0, 1, 1, 1, 1)).unfold(1, 3, 1).unfold(2, 3, 1)
    return windows.movedim(3, -1).reshape(clips * bands, frames, 9 * channels)


def _fold_patches(patches: Tensor, out: Tensor) -> None:
    """The adjoint of `_patches`: add each neighbour's share back where it came from."""
    clips, bands, frames, channels = out.shape
    taps = patches.view(clips, bands, frames, 3, 3, channels)
    by_frame = taps[:, :, :, 1].clone()
    by_frame[:, :-1] += taps[:, 1:, :, 0]
    by_frame[:, 1:] += taps[:, :-1, :, 2]
    out.copy_(by_frame[:, :, :, 1])
    out[:, :, :-1] += by_frame[:, :, 1:, 0]
    out[:, :, 1:] += by_frame[:, :, :-1, 2]
