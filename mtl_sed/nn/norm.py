"""Batch norm over the whole batch, however many ranks share it. PyTorch's SyncBatchNorm runs on GPUs alone."""

import torch
from torch import Tensor, nn

from mtl_sed.distributed import ranks


class BatchNorm(nn.modules.batchnorm._BatchNorm):
    """Channels are the second axis. Fused blocks pass their own sums to `moments`."""

    running_mean: Tensor
    running_var: Tensor
    momentum: float

    def _check_input_dim(self, input: Tensor) -> None:
        """Any number of axes will do."""

    def forward(self, input: Tensor) -> Tensor:
        if not self.training or ranks.count() == 1:
            return super().forward(input)
        rows = input.movedim(1, -1)
        variance, mean = torch.var_mean(rows.flatten(0, -2).to(self.weight.dtype), 0, correction=0)
        points = rows.numel() // self.num_features
        mean = mean.double()
        mean, variance, _ = self.moments(points, points * mean, points * (variance + mean.square()))
        scale = self.weight * (variance + self.eps).rsqrt()
        return torch.addcmul(self.bias - mean * scale, rows, scale).to(input.dtype).movedim(-1, 1)

    def moments(self, points: int, sums: Tensor, squares: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The batch's mean, variance and number of points, from this rank's float64 sums. Updates the running ones."""
        count, sums, squares = ranks.summed(torch.stack([torch.full_like(sums, points), sums, squares]))
        mean = sums / count
        variance = (squares / count - mean.square()).clamp(min=0)
        mean, variance, count = (value.to(self.weight.dtype) for value in (mean, variance, count.detach()))
        self.running_mean.lerp_(mean.detach(), self.momentum)
        self.running_var.lerp_(variance.detach() * count / (count - 1).clamp(min=1), self.momentum)
        return mean, variance, count
