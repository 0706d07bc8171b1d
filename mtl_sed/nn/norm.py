"""Batch norm over the whole batch, however many ranks share it. PyTorch's SyncBatchNorm runs on GPUs alone."""

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from mtl_sed.distributed import ranks


class _OverRanks(_BatchNorm):
    def forward(self, input: Tensor) -> Tensor:
        if not self.training or ranks.count() == 1:
            return super().forward(input)
        rows = input.movedim(1, -1)
        variance, mean = torch.var_mean(rows.flatten(0, -2).to(_precision(self)), 0, correction=0)
        points = rows.numel() // self.num_features
        mean = mean.double()
        mean, variance, _ = batch_moments(self, points, points * mean, points * (variance + mean.square()))
        scale = (1 if self.weight is None else self.weight) * (variance + self.eps).rsqrt()
        offset = (0 if self.bias is None else self.bias) - mean * scale
        return torch.addcmul(offset, rows, scale).to(input.dtype).movedim(-1, 1)


class WholeBatchNorm1d(_OverRanks, nn.BatchNorm1d):
    pass


class WholeBatchNorm2d(_OverRanks, nn.BatchNorm2d):
    pass


class WholeBatchNorm3d(_OverRanks, nn.BatchNorm3d):
    pass


def batch_moments(norm: _BatchNorm, points: int, sums: Tensor, squares: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Return the whole batch's mean, variance and count from this rank's float64 sums. Update running statistics."""
    count, sums, squares = ranks.summed(torch.stack([torch.full_like(sums, points), sums, squares]))
    mean = sums / count
    variance = (squares / count - mean.square()).clamp(min=0)
    mean, variance, count = (value.to(_precision(norm)) for value in (mean, variance, count.detach()))
    if norm.track_running_stats:
        (running_mean, running_variance), momentum = running_moments(norm), norm.momentum
        if momentum is None:  # PyTorch then keeps the mean of all batches so far.
            assert norm.num_batches_tracked is not None
            momentum = 1 / norm.num_batches_tracked.add_(1).item()
        running_mean.lerp_(mean.detach(), momentum)
        running_variance.lerp_(variance.detach() * count / (count - 1).clamp(min=1), momentum)
    return mean, variance, count


def running_moments(norm: _BatchNorm) -> tuple[Tensor, Tensor]:
    assert norm.running_mean is not None and norm.running_var is not None
    return norm.running_mean, norm.running_var


def _precision(norm: _BatchNorm) -> torch.dtype:
    return next((tensor.dtype for tensor in (norm.weight, norm.running_mean) if tensor is not None), torch.float32)
