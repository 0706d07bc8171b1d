"""A bidirectional GRU.

On the CPU, PyTorch's records a dozen operations for each frame and direction, and a gradient of its weights for each.
Here both directions step together, and whatever does not depend on the recurrence is done for all frames at once.
"""

from typing import Any

import torch
from torch import Tensor, nn


class BiGru(nn.GRU):
    def __init__(self, features: int, units: int, layers: int) -> None:
        super().__init__(features, units, layers, batch_first=True, bidirectional=True)

    def forward(self, sequence: Tensor) -> Tensor:  # type: ignore[override]
        """(clips, frames, features) -> (clips, frames, 2 * units)."""
        if not sequence.is_cpu:
            return super().forward(sequence)[0]
        states, weights = sequence.transpose(0, 1).contiguous(), self.all_weights
        for forwards, backwards in zip(weights[::2], weights[1::2], strict=True):
            ahead, behind = (nn.functional.linear(states, each[0], each[2]) for each in (forwards, backwards))
            recurrent = (torch.stack([forwards[index], backwards[index]]) for index in (1, 3))
            ahead, behind = _Recurrence.apply(torch.stack([ahead, behind.flip(0)], 1), *recurrent).unbind(1)
            states = torch.cat([ahead, behind.flip(0)], -1)
        return states.transpose(0, 1)


class _Recurrence(torch.autograd.Function):
    """Tensors are (frames, 2 directions, clips, units or 3 * units), with the gates in the order reset, update, new."""

    @staticmethod
    def forward(ctx: Any, inputs: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        units = weight.shape[-1]
        states = inputs.new_zeros(len(inputs) + 1, *inputs.shape[1:3], units)
        sigmoids, news = inputs[..., : 2 * units].contiguous(), inputs[..., 2 * units :].contiguous()
        recalled, bias, transposed = torch.empty_like(inputs), bias[:, None], weight.mT.contiguous()
        steps = (
            states[:-1],
            states[1:],
            recalled,
            *recalled.split(2 * units, -1),
            sigmoids,
            *sigmoids.chunk(2, -1),
            news,
        )
        for before, after, hidden, for_sigmoids, for_new, both, reset, update, new in zip(*steps, strict=True):
            torch.baddbmm(bias, before, transposed, out=hidden)
            both.add_(for_sigmoids).sigmoid_()
            torch.lerp(new.addcmul_(reset, for_new).tanh_(), before, update, out=after)
        ctx.save_for_backward(states, sigmoids, news, recalled, weight)
        return states[1:]

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        states, sigmoids, news, recalled, weight = ctx.saved_tensors
        (resets, updates), befores = sigmoids.chunk(2, -1), states[:-1]
        # How a state changes with each of the three sums that the recurrent weights add to.
        by_new = (1 - updates) * (1 - news.square())
        by_recalled = by_new * resets
        by_reset = by_recalled * (1 - resets) * recalled.chunk(3, -1)[2]
        slopes = torch.stack([by_reset, (befores - news) * updates * (1 - updates), by_recalled], -2)
        grad_states = torch.cat([torch.zeros_like(states[:1]), grads[0]])
        grad_sums = slopes.flatten(-2)  # the same memory, once each slope is multiplied by its state's gradient
        steps = list(zip(grad_states[:-1], grad_states[1:], slopes, grad_sums, updates, strict=True))
        for before, after, slope, grad_sum, update in reversed(steps):
            slope.mul_(after.unsqueeze(-2))
            before.addcmul_(after, update).baddbmm_(grad_sum, weight)
        grad_weight = torch.einsum("fdcg,fdcu->dgu", grad_sums, befores)
        grad_bias = grad_sums.sum((0, 2))
        torch.mul(grad_states[1:], by_new, out=slopes[..., 2, :])  # the reset gate does not act on the input's share
        return grad_sums, grad_weight, grad_bias
