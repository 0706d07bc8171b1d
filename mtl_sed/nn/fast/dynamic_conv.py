"""Frequency-dynamic convolution with its kernels mixed first.

The attention is constant over time, so the kernels are mixed for each clip and band first and applied once.
That is the same function as weighting the four kernels' outputs, at a quarter of the arithmetic.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from mtl_sed.nn.dynamic_conv import FrequencyDynamicConv
from mtl_sed.nn.fast.backends import suits_tensor_cores
from mtl_sed.nn.fast.chunks import clip_chunks
from mtl_sed.nn.fast.layout import channels_first, channels_last
from mtl_sed.nn.fast.winograd import WinogradConv, suits_winograd
from mtl_sed.nn.precision import compute_dtype, without_autocast

MIDDLE = 1
# Each entry has one of a kernel's three bands, the rows that it adds to, and the rows that it reads. The middle band
# writes every row, so it comes first.
KERNEL_BANDS = ((MIDDLE, np.s_[:], np.s_[:]), (0, np.s_[1:], np.s_[:-1]), (2, np.s_[:-1], np.s_[1:]))


class FastDynamicConv(FrequencyDynamicConv):
    def forward(self, maps: Tensor) -> Tensor:
        dtype = compute_dtype(maps)
        with without_autocast(maps):
            # One view for both uses would add up the gradients in another order, and so change a seed's result.
            profile = (channels_last(maps).sum(2) / maps.shape[3]).to(self.kernels.dtype)
            x = channels_last(maps)
            weights = self.kernel_weights(profile.mT).mT
            if suits_tensor_cores(x, dtype):
                return channels_first(_on_tensor_cores(x.to(dtype), weights, self.kernels))
            form = WinogradConv if suits_winograd(x, self.kernels.shape[-1], dtype) else _MixedKernelConv
            return channels_first(form.apply(x.to(dtype), weights, self.kernels))


def _on_tensor_cores(x: Tensor, weights: Tensor, kernels: Tensor) -> Tensor:
    from mtl_sed.nn.fast.gpu.row_conv import RowConv

    mixed = weights.flatten(0, 1).to(x.dtype) @ kernels.flatten(1).to(x.dtype)
    return RowConv.apply(x, mixed.view(*x.shape[:2], *kernels.shape[1:]))


class _MixedKernelConv(torch.autograd.Function):
    """Convolves with the mixed kernels, and saves only its inputs: recomputing the rest is faster than reading it.

    A row is one band of one clip. Each of a kernel's three bands is one batched product with the rows' patches in time.
    """

    @staticmethod
    def forward(ctx: Any, x: Tensor, weights: Tensor, kernels: Tensor) -> Tensor:
        ctx.save_for_backward(x, weights, kernels)
        bases, shares = _bases(kernels, x), _shares(weights, x)
        y = x.new_empty(*x.shape[:3], kernels.shape[-1])
        for chunk in _chunks(x, kernels):
            patches, rows, mixing = _patches(x[chunk]), y[chunk].flatten(0, 1), shares[:, chunk].flatten(1, 2)
            for band, outputs, inputs in KERNEL_BANDS:
                mixed = (mixing[band, outputs] @ bases[band]).view(-1, patches.shape[-1], y.shape[-1])
                rows[outputs].baddbmm_(patches[inputs], mixed, beta=int(band != MIDDLE))
        return y

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        x, weights, kernels = ctx.saved_tensors
        bases, shares = _bases(kernels, x), _shares(weights, x)
        grad_x = x.new_empty(x.shape)  # It is written through flattened views, so it cannot take any layout of x.
        grad_shares = torch.zeros_like(shares, dtype=weights.dtype)
        grad_bases = torch.zeros_like(bases, dtype=kernels.dtype)
        for chunk in _chunks(x, kernels):
            patches, grad_rows = _patches(x[chunk]), grads[0][chunk].contiguous().flatten(0, 1)
            mixing, grad_mixing = shares[:, chunk].flatten(1, 2), grad_shares[:, chunk].flatten(1, 2)
            for band, outputs, inputs in KERNEL_BANDS:
                grad_mixed = (patches[inputs].mT @ grad_rows[outputs]).flatten(1)
                grad_mixing[band, outputs] = grad_mixed @ bases[band].T
                grad_bases[band] += mixing[band, outputs].T @ grad_mixed
            grad_patches = patches  # The patches are no longer needed, so their memory is reused.
            for band, outputs, inputs in KERNEL_BANDS:
                mixed = (mixing[band, outputs] @ bases[band]).view(-1, patches.shape[-1], grad_rows.shape[-1])
                grad_patches[inputs].baddbmm_(grad_rows[outputs], mixed.mT, beta=int(band != MIDDLE))
            _fold_patches(grad_patches, out=grad_x[chunk].flatten(0, 1))
        return grad_x, _within_clips(grad_shares).sum(0), grad_bases.transpose(0, 1).reshape(kernels.shape)


def _chunks(x: Tensor, kernels: Tensor) -> list[slice]:
    return clip_chunks(x, 3 * x[0].numel() + x.shape[1] * kernels[0, 0].numel())


def _bases(kernels: Tensor, like: Tensor) -> Tensor:
    """Rearrange the kernels to (3 bands, kernels, 3 frames * channels_in * channels_out)."""
    return kernels.flatten(2).transpose(0, 1).to(like.dtype)


def _shares(weights: Tensor, like: Tensor) -> Tensor:
    """Repeat the weights, (clips, bands, kernels), for each of a kernel's 3 bands, on a new first axis."""
    return _within_clips(weights.to(like.dtype).repeat(3, 1, 1, 1))


def _within_clips(shares: Tensor) -> Tensor:
    """Zero the shares where a kernel's band would reach into another clip's rows, as the padding requires."""
    shares[0, :, 0] = shares[2, :, -1] = 0
    return shares


def _patches(x: Tensor) -> Tensor:
    """(clips, bands, frames, channels) -> each frame with its two neighbours, (clips * bands, frames, 3 * channels)."""
    channels = x.shape[-1]
    padded = nn.functional.pad(x.flatten(0, 1).flatten(1), (channels, channels))
    return padded.unfold(1, 3 * channels, channels).contiguous()


def _fold_patches(patches: Tensor, out: Tensor) -> None:
    """The adjoint of `_patches`: add each neighbour's share back where it came from."""
    before, own, after = patches.chunk(3, -1)
    out.copy_(own)
    out[:, :-1] += before[:, 1:]
    out[:, 1:] += after[:, :-1]
