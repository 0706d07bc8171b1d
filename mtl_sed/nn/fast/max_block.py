"""A max block that pools before its ReLU, and that never stores the full-size map of a one-channel input."""

import torch
from torch import Tensor, nn

from mtl_sed.nn.blocks import MaxBlock
from mtl_sed.nn.fast.chunks import clip_chunks
from mtl_sed.nn.fast.layout import channels_first, channels_last
from mtl_sed.nn.norm import batch_moments, running_moments
from mtl_sed.nn.precision import without_autocast


class FastMaxBlock(MaxBlock):
    def forward(self, maps: Tensor) -> Tensor:
        """ReLU and pooling commute, and pooling first is cheaper."""
        if self.conv.in_channels == 1:
            with without_autocast(maps):
                pooled = self._pooled_from_one_channel(maps[:, 0].to(self.conv.weight.dtype))
        else:
            pooled = channels_last(self._pooled(self.norm(self.conv(maps)))[0])
        return channels_first(self.dropout(pooled.relu()))

    def _pooled(self, maps: Tensor) -> tuple[Tensor, Tensor]:
        """With the places of the maxima."""
        return nn.functional.max_pool2d(maps, self.pool.kernel_size, return_indices=True)

    def _pooled_from_one_channel(self, image: Tensor) -> Tensor:
        """The same function without storing the full-size map, which is most of the network's memory and time.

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
        """The weight (channels, taps) and bias of convolution and norm together, from patches (points, taps)."""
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
