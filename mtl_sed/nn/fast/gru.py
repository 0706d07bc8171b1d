"""A bidirectional GRU for the CPU.

There, PyTorch's records a dozen operations for each frame and direction, and a gradient of its weights for each.
Here one kernel steps through the frames, and whatever does not depend on the recurrence is done for all at once.
"""

import math
from typing import Any

import torch
from torch import Tensor, nn

from mtl_sed.nn.fast.kernels.compiling import HEIGHT, suits_kernels
from mtl_sed.nn.fast.kernels.products import panels
from mtl_sed.nn.fast.kernels.recurrence import recur, recur_back
from mtl_sed.nn.fast.kernels.vectors import widened
from mtl_sed.nn.gru import BiGru
from mtl_sed.nn.precision import compute_dtype


class FastBiGru(BiGru):
    def forward(self, sequence: Tensor, audible: Tensor | None = None) -> Tensor:  # type: ignore[override]
        if not suits_kernels(sequence) or compute_dtype(sequence) != sequence.dtype:
            return super().forward(sequence)
        gates = (2, 3, self.hidden_size)
        for forwards, backwards in zip(self.all_weights[::2], self.all_weights[1::2], strict=True):
            weight, recurrent, bias, recurrent_bias = map(torch.cat, zip(forwards, backwards, strict=True))
            states = _Recurrence.apply(
                widened(nn.functional.linear(sequence, weight, bias).unflatten(2, gates)),
                widened(recurrent.unflatten(0, gates), 2).flatten(1, 2),
                widened(recurrent_bias.view(gates)),
                torch.is_grad_enabled(),
            )
            sequence = states[..., : self.hidden_size].flatten(2)
        return sequence


class _Recurrence(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, inputs: Tensor, weight: Tensor, bias: Tensor, is_traced: bool) -> Tensor:
        clips, frames, _, _, units = inputs.shape
        states, trace = (
            inputs.new_empty(clips, frames, 2, units),
            inputs.new_empty(5 * is_traced, 2, clips, frames, units),
        )
        recur(inputs, panels(weight.mT), bias, _clips_together(clips), states, trace)
        ctx.save_for_backward(trace, weight)
        return states

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        trace, weight = ctx.saved_tensors
        _, _, clips, frames, units = trace.shape
        grad_inputs, recalled = trace.new_empty(clips, frames, 2, 3, units), trace.new_empty(2, clips, frames, 3, units)
        recur_back(grads[0].contiguous(), panels(weight), trace, _clips_together(clips), grad_inputs, recalled)
        return grad_inputs, recalled.flatten(3).flatten(1, 2).mT @ trace[0].flatten(1, 2), recalled.sum((1, 2)), None


def _clips_together(clips: int) -> int:
    """As many as leave each thread a task, since a task reads all of the weights for each frame."""
    return HEIGHT * math.ceil(clips / (HEIGHT * max(1, torch.get_num_threads() // 2)))
