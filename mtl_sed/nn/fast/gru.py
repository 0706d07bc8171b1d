"""A bidirectional GRU whose recurrence is one kernel.

PyTorch's GRU runs several operations for each frame and direction. Here one kernel steps through the frames, and
whatever does not depend on the recurrence is done for all frames at once.
"""

from types import ModuleType
from typing import Any

import torch
from torch import Tensor, nn

from mtl_sed.nn.fast.backends import recurrence_kernels
from mtl_sed.nn.fast.kernels.vectors import widened
from mtl_sed.nn.gru import BiGru
from mtl_sed.nn.precision import compute_dtype


class FastBiGru(BiGru):
    def forward(self, sequence: Tensor, audible: Tensor | None = None) -> Tensor:  # type: ignore[override]
        kernels = recurrence_kernels(sequence, self.hidden_size)
        if not kernels or compute_dtype(sequence) != sequence.dtype:
            return super().forward(sequence)
        gates = (2, 3, self.hidden_size)
        for forwards, backwards in zip(self.all_weights[::2], self.all_weights[1::2], strict=True):
            weight, recurrent, bias, recurrent_bias = map(torch.cat, zip(forwards, backwards, strict=True))
            states = _Recurrence.apply(
                widened(nn.functional.linear(sequence, weight, bias).unflatten(2, gates)),
                widened(recurrent.unflatten(0, gates), 2).flatten(1, 2),
                widened(recurrent_bias.view(gates)),
                torch.is_grad_enabled(),
                kernels,
            )
            sequence = states[..., : self.hidden_size].flatten(2)
        return sequence


class _Recurrence(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, inputs: Tensor, weight: Tensor, bias: Tensor, is_traced: bool, kernels: ModuleType) -> Tensor:
        clips, frames, _, _, units = inputs.shape
        states, trace = (
            inputs.new_empty(clips, frames, 2, units),
            inputs.new_empty(5 * is_traced, 2, clips, frames, units),
        )
        kernels.recur(inputs, kernels.packed(weight.mT), bias, states, trace)
        ctx.kernels = kernels
        ctx.save_for_backward(trace, weight)
        return states

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        trace, weight = ctx.saved_tensors
        _, _, clips, frames, units = trace.shape
        grad_inputs, recalled = trace.new_empty(clips, frames, 2, 3, units), trace.new_empty(2, clips, frames, 3, units)
        ctx.kernels.recur_back(grads[0].contiguous(), ctx.kernels.packed(weight), trace, grad_inputs, recalled)
        grad_weight = recalled.flatten(3).flatten(1, 2).mT @ trace[0].flatten(1, 2)
        return grad_inputs, grad_weight, recalled.sum((1, 2)), None, None
