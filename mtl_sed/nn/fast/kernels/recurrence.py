"""The recurrence of a bidirectional GRU. A task takes one direction of some clips through all of their frames.

inputs   (clips, frames, 2 directions, 3 gates, units), with the gates in the order reset, update, new
states   (clips, frames, 2 directions, units)
weights  the recurrent ones of each direction, in panels
trace    (5, 2 directions, clips, frames, units): the state before, the three gates, and the new one's recalled sum
"""

import math
from typing import Any

import numpy as np
import torch
from numba import prange
from torch import Tensor

from mtl_sed.nn.fast.kernels.activations import sigmoid
from mtl_sed.nn.fast.kernels.compiling import HEIGHT, inlined, kernel
from mtl_sed.nn.fast.kernels.products import multiply, panels
from mtl_sed.nn.fast.kernels.vectors import LANES, load, store

packed = panels


def recur(inputs: Tensor, weights: Tensor, bias: Tensor, states: Tensor, trace: Tensor) -> None:
    """Run the GRU into `states`. `bias` is (2, 3, units). An empty `trace` saves nothing for a backward pass."""
    _recur(inputs, weights, bias, _clips_together(len(states)), states, trace)


def recur_back(grad_states: Tensor, weights: Tensor, trace: Tensor, grad_inputs: Tensor, grad_recalled: Tensor) -> None:
    """Run the backward pass, into `grad_inputs` and `grad_recalled`.

    `grad_recalled`, (2 directions, clips, frames, 3 gates, units), is the gradient of the recalled sums, which are the
    previous state times the recurrent weights, plus their bias.
    """
    _recur_back(grad_states, weights, trace, _clips_together(len(grad_states)), grad_inputs, grad_recalled)


def _clips_together(clips: int) -> int:
    """Return the most clips per task that still give each thread a task. A task reads all weights for each frame."""
    return HEIGHT * math.ceil(clips / (HEIGHT * max(1, torch.get_num_threads() // 2)))


@inlined
def _multiply_panels(out: Any, left: Any, weights: Any, adds: bool) -> None:
    for panel in range(len(weights)):
        multiply(out[:, panel * LANES :], left, weights[panel], adds)


@kernel
def _recur(inputs: Any, weights: Any, bias: Any, together: int, states: Any, trace: Any) -> None:
    clips, frames, _, units = states.shape
    for task in prange(2 * -(-clips // together)):
        way, first = np.int64(task) % 2, np.int64(task) // 2 * together
        state = np.zeros((together, units), states.dtype)
        recalled = np.empty((together, 3 * units), states.dtype)
        for step in range(frames):
            frame = frames - 1 - step if way else step
            _multiply_panels(recalled, state, weights[way], False)
            for clip in range(first, min(first + together, clips)):
                row, given = clip - first, inputs[clip, frame, way]
                for lane in range(0, units, LANES):
                    for_reset = load(recalled, (row, lane)) + load(bias, (way, 0, lane))
                    for_update = load(recalled, (row, units + lane)) + load(bias, (way, 1, lane))
                    for_new = load(recalled, (row, 2 * units + lane)) + load(bias, (way, 2, lane))
                    reset = sigmoid(load(given, (0, lane)) + for_reset)
                    update = sigmoid(load(given, (1, lane)) + for_update)
                    new = sigmoid((load(given, (2, lane)) + reset * for_new) * 2) * 2 - 1  # tanh
                    before = load(state, (row, lane))
                    after = new + update * (before - new)
                    store(state, (row, lane), after)
                    store(states, (clip, frame, way, lane), after)
                    for place in range(len(trace)):
                        store(trace, (place, way, clip, frame, lane), (before, reset, update, new, for_new)[place])


@kernel
def _recur_back(
    grad_states: Any, weights: Any, trace: Any, together: int, grad_inputs: Any, grad_recalled: Any
) -> None:
    clips, frames, _, units = grad_states.shape
    for task in prange(2 * -(-clips // together)):
        way, first = np.int64(task) % 2, np.int64(task) // 2 * together
        carried = np.zeros((together, units), trace.dtype)
        grad_sums = np.zeros((together, 3 * units), trace.dtype)
        for step in range(frames):
            frame = step if way else frames - 1 - step
            for clip in range(first, min(first + together, clips)):
                row, kept = clip - first, trace[:, way, clip, frame]
                for lane in range(0, units, LANES):
                    reset, update, new = load(kept, (1, lane)), load(kept, (2, lane)), load(kept, (3, lane))
                    grad = load(carried, (row, lane)) + load(grad_states, (clip, frame, way, lane))
                    store(carried, (row, lane), grad * update)
                    through_new = grad - grad * update
                    of_new = through_new - through_new * new * new
                    of_update = through_new * update * (load(kept, (0, lane)) - new)
                    of_recalled = of_new * reset
                    of_reset = (of_recalled - of_recalled * reset) * load(kept, (4, lane))
                    for gate, vector in enumerate((of_reset, of_update, of_recalled)):
                        store(grad_sums, (row, gate * units + lane), vector)
                        store(grad_recalled, (way, clip, frame, gate, lane), vector)
                        store(grad_inputs, (clip, frame, way, gate, lane), vector if gate < 2 else of_new)
            _multiply_panels(carried, grad_sums, weights[way], True)
