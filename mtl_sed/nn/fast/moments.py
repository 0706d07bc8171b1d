"""Batch norm as a part of another kernel, on maps of (rows, frames, channels) that are widened to whole vectors."""

from types import ModuleType
from typing import NamedTuple, Self

import torch
from torch import Tensor, nn

from mtl_sed.distributed import ranks
from mtl_sed.nn.fast.kernels.vectors import widened
from mtl_sed.nn.norm import batch_moments, running_moments


class Moments(NamedTuple):
    mean: Tensor
    inverse_deviation: Tensor
    points: Tensor | None  # how many values of the batch gave the two statistics, or None for running statistics

    @classmethod
    def of(cls, rows: Tensor, norm: nn.BatchNorm2d, kernels: ModuleType) -> Self:
        """Return the batch's statistics in training, and update the running ones. Otherwise return the running ones."""
        (mean, variance), points = running_moments(norm), None
        if norm.training:
            sums = norm.weight.new_zeros(len(rows), 2, rows.shape[-1])
            kernels.sums_and_squares(rows, sums)
            totals = sums.sum(0, dtype=torch.float64)[:, : norm.num_features]
            mean, variance, counts = batch_moments(norm, rows.shape[:2].numel(), *totals)
            points = counts[0]
        return cls(widened(mean), widened((variance + norm.eps).rsqrt()), points)

    def scale_and_shift(self, gain: Tensor, offset: Tensor) -> tuple[Tensor, Tensor]:
        scale = gain * self.inverse_deviation
        return scale, offset - self.mean * scale

    def backward(
        self, grad: Tensor, rows: Tensor, sums: Tensor, scale: Tensor, kernels: ModuleType
    ) -> tuple[Tensor, Tensor]:
        """Turn the normalised maps' `grad` into that of `rows`, and give the gradients of the gain and the offset.

        `sums` holds each channel's sum of `grad`, and of `grad` times `rows`.
        """
        grad_offset, grad_times_rows = sums
        grad_gain = (grad_times_rows - self.mean * grad_offset) * self.inverse_deviation
        grad_sums = torch.stack([grad_gain, grad_offset])
        mean_grad_gain, mean_grad = 0 * grad_sums if self.points is None else ranks.summed(grad_sums) / self.points
        slope = -scale * mean_grad_gain * self.inverse_deviation
        kernels.through_norm(grad, rows, torch.stack([scale, slope, -scale * mean_grad - slope * self.mean]))
        return grad_gain, grad_offset
