"""A max block that stores only one full-size map, its convolution's output, or none for a one-channel input."""

from typing import Any

import torch
from torch import Tensor, nn

from mtl_sed.nn.blocks import MaxBlock
from mtl_sed.nn.fast.chunks import clip_chunks
from mtl_sed.nn.fast.kernels import gate, maximum
from mtl_sed.nn.fast.kernels.compiling import suits_kernels
from mtl_sed.nn.fast.kernels.vectors import widened
from mtl_sed.nn.fast.layout import channels_first, channels_last
from mtl_sed.nn.fast.moments import Moments
from mtl_sed.nn.norm import batch_moments, running_moments
from mtl_sed.nn.precision import without_autocast


class FastMaxBlock(MaxBlock):
    def forward(self, maps: Tensor) -> Tensor:
        """Apply the block with the pooling before the ReLU, which gives the same result and is cheaper."""
        if self.conv.in_channels == 1:
            with without_autocast(maps):
                pooled = self._pooled_from_one_channel(maps[:, 0].to(self.conv.weight.dtype)).relu()
        elif suits_kernels(maps := self.conv(maps)):
            pooled = self._fused(channels_last(maps))
        else:
            pooled = channels_last(self._pooled(self.norm(maps))[0]).relu()
        return channels_first(self.dropout(pooled))

    def _fused(self, y: Tensor) -> Tensor:
        """Apply the norm, the ReLU and the pooling to (clips, bands, frames, channels)."""
        norm, wide = self.norm, widened(y)
        moments = Moments.of(wide.flatten(0, 1), norm, gate)
        pooled = _FusedMax.apply(wide, widened(norm.weight), widened(norm.bias), moments, self.pool.kernel_size)
        return pooled[..., : y.shape[-1]]

    def _pooled(self, maps: Tensor) -> tuple[Tensor, Tensor]:
        """Max-pool the maps, and return the maxima and their indices."""
        return nn.functional.max_pool2d(maps, self.pool.kernel_size, return_indices=True)

    def _pooled_from_one_channel(self, image: Tensor) -> Tensor:
        """Convolve, normalise and pool without storing the full-size map, which would take most memory and time.

        Each channel is linear in a patch of a few values. So its statistics follow from the patches' covariance,
        and only the patch that wins a pooling window needs a gradient.
        """
        _, bands, frames = image.shape
        patches = nn.functional.unfold(image[:, None], self.conv.kernel_size, padding=self.conv.padding).mT  # type: ignore[arg-type]
        weight, bias = self._with_norm_folded_in(patches.flatten(0, 1))
        pooled = []
        for chunk in clip_chunks(image, bands * frames * len(weight)):
            with torch.no_grad():
                responses = (patches[chunk] @ weight.T).unflatten(1, (bands, frames))
                winners = channels_last(self._pooled(channels_first(responses))[1])
            taps = (tap.gather(1, winners.flatten(1)).view_as(winners) for tap in patches[chunk].unbind(-1))
            pooled.append(sum((tap * column for tap, column in zip(taps, weight.T, strict=True)), bias))
        return torch.cat(pooled)

    def _with_norm_folded_in(self, patches: Tensor) -> tuple[Tensor, Tensor]:
        """Fold the norm into the convolution's weight (channels, taps) and bias, given the patches (points, taps)."""
        norm, weight, bias = self.norm, self.conv.weight.flatten(1), self.conv.bias
        mean, variance = running_moments(norm)
        assert bias is not None
        if norm.training:
            exact_weight, exact_patches, points = weight.double(), patches.double(), len(patches)
            centred = exact_patches - (centre := exact_patches.mean(0))
            covariance = centred.T @ centred / points  # torch.cov would wait for a GPU
            own_mean, own_variance = exact_weight @ centre + bias, ((exact_weight @ covariance) * exact_weight).sum(1)
            mean, variance, _ = batch_moments(
                norm, points, points * own_mean, points * (own_variance + own_mean.square())
            )
        scale = norm.weight * (variance + norm.eps).rsqrt()
        return weight * scale[:, None], (bias - mean) * scale + norm.bias


class _FusedMax(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, y: Tensor, gain: Tensor, offset: Tensor, moments: Moments, window: tuple[int, int]) -> Tensor:
        clips, bands, frames, channels = y.shape
        scale, shift = moments.scale_and_shift(gain, offset)
        terms = torch.stack([torch.ones_like(scale).copysign(scale), scale.abs(), shift])
        pooled = y.new_empty(clips, bands // window[0], frames // window[1], channels)
        maximum.pool(y, terms, window, pooled)
        ctx.moments, ctx.window = moments, window
        ctx.save_for_backward(y, terms)
        return pooled

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        (y, terms), grad_pooled = ctx.saved_tensors, grads[0].contiguous()
        grad_y, (bands, frames) = torch.empty_like(y), grad_pooled.shape[1:3]
        grad_y[:, bands * ctx.window[0] :] = grad_y[:, :, frames * ctx.window[1] :] = 0  # Pooling cut these off.
        sums = terms.new_zeros(grad_pooled.shape[:2].numel(), 2, y.shape[-1])
        maximum.unpool(y, terms, ctx.window, grad_pooled, grad_y, sums)
        of_norm = ctx.moments.backward(grad_y.flatten(0, 1), y.flatten(0, 1), sums.sum(0), terms[0] * terms[1], gate)
        return grad_y, *of_norm, None, None
