"""The recurrence of a bidirectional GRU. The functions and their tensors are those of `kernels.recurrence`.

cuDNN starts two kernels for each frame and direction. Here one program takes one direction of a clip through all of
its frames, in float32, with the recurrent weights in its registers.
"""

import triton
import triton.language as tl
from torch import Tensor
from triton.language import constexpr, tensor

from mtl_sed.nn.fast.gpu.launching import launch, side

WIDEST = 128  # units, whose weights take three quarters of a processor's registers
packed = Tensor.contiguous


def _tiling(states: Tensor) -> dict[str, int]:
    width = side(states.shape[3])
    return {"units": states.shape[3], "width": width, "num_warps": max(1, width * width // 2048)}


def recur(inputs: Tensor, weights: Tensor, bias: Tensor, states: Tensor, trace: Tensor) -> None:
    clips, frames = states.shape[:2]
    tensors = inputs, weights, bias, states, trace if len(trace) else None
    launch(_recur, 2 * clips, *tensors, clips, frames, **_tiling(states))


def recur_back(grad_states: Tensor, weights: Tensor, trace: Tensor, grad_inputs: Tensor, grad_recalled: Tensor) -> None:
    clips, frames = grad_states.shape[:2]
    tensors = grad_states, weights, trace, grad_inputs, grad_recalled
    launch(_recur_back, 2 * clips, *tensors, clips, frames, **_tiling(grad_states))


@triton.jit
def _gates(first: tensor, stride: constexpr, exist: tensor) -> tuple[tensor, tensor, tensor]:
    return tl.load(first, exist, 0), tl.load(first + stride, exist, 0), tl.load(first + 2 * stride, exist, 0)


@triton.jit
def _add_each(a: tensor, b: tensor, c: tensor, x: tensor, y: tensor, z: tensor) -> tuple[tensor, tensor, tensor]:
    return a + x, b + y, c + z


@triton.jit(do_not_specialize=["clips", "frames"])
def _recur(
    inputs: tensor,
    weights: tensor,
    bias: tensor,
    states: tensor,
    trace: tensor | None,
    clips: tensor,
    frames: tensor,
    units: constexpr,
    width: constexpr,
) -> None:
    clip, way, unit = tl.program_id(0).to(tl.int64) // 2, tl.program_id(0) % 2, tl.arange(0, width)
    exist = unit < units
    first_weights = weights + (way * units + unit[:, None]) * 3 * units + unit
    to_reset, to_update, to_new = _gates(first_weights, units, exist[:, None] & exist)
    reset_bias, update_bias, new_bias = _gates(bias + way * 3 * units + unit, units, exist)
    state = tl.zeros([width], tl.float32)
    for step in range(frames):
        frame = step + way * (frames - 1 - 2 * step)
        place = (clip * frames + frame) * 2 + way
        given_reset, given_update, given_new = _gates(inputs + place * 3 * units + unit, units, exist)
        products = state[:, None] * to_reset, state[:, None] * to_update, state[:, None] * to_new
        for_reset, for_update, for_new = tl.reduce(products, 0, _add_each)
        for_new += new_bias
        reset = tl.sigmoid(given_reset + for_reset + reset_bias)
        update = tl.sigmoid(given_update + for_update + update_bias)
        new = tl.sigmoid((given_new + reset * for_new) * 2) * 2 - 1  # tanh
        if trace is not None:
            kept, plane = trace + ((way * clips + clip) * frames + frame) * units + unit, 2 * clips * frames * units
            values = state, reset, update, new, for_new
            for index in tl.static_range(5):
                tl.store(kept + index * plane.to(tl.int64), values[index], exist)
        state = new + update * (state - new)
        tl.store(states + place * units + unit, state, exist)


@triton.jit(do_not_specialize=["clips", "frames"])
def _recur_back(
    grad_states: tensor,
    weights: tensor,
    trace: tensor,
    grad_inputs: tensor,
    grad_recalled: tensor,
    clips: tensor,
    frames: tensor,
    units: constexpr,
    width: constexpr,
) -> None:
    """Run the backward pass. Each step starts loading its trace, and meanwhile multiplies the last gradients."""
    clip, way, unit = tl.program_id(0).to(tl.int64) // 2, tl.program_id(0) % 2, tl.arange(0, width)
    exist, plane = unit < units, (2 * clips * frames * units).to(tl.int64)
    first_weights = weights + (way * 3 * units + unit[:, None]) * units + unit
    from_reset, from_update, from_new = _gates(first_weights, units * units, exist[:, None] & exist)
    passed, of_reset = tl.zeros([width], tl.float32), tl.zeros([width], tl.float32)
    of_update, of_recalled = tl.zeros([width], tl.float32), tl.zeros([width], tl.float32)
    for step in range(frames):
        frame = step + (1 - way) * (frames - 1 - 2 * step)
        place, traced = (clip * frames + frame) * 2 + way, (way * clips + clip) * frames + frame
        kept = trace + traced * units + unit
        before, for_new = tl.load(kept, exist, 0), tl.load(kept + 4 * plane, exist, 0)
        reset, update, new = _gates(kept + plane, plane, exist)
        grad = tl.load(grad_states + place * units + unit, exist, 0)
        carried = of_reset[:, None] * from_reset + of_update[:, None] * from_update + of_recalled[:, None] * from_new
        grad += passed + tl.sum(carried, 0)
        passed = grad * update
        through_new = grad - passed
        of_new = through_new - through_new * new * new
        of_update = through_new * update * (before - new)
        of_recalled = of_new * reset
        of_reset = (of_recalled - of_recalled * reset) * for_new
        to_inputs, to_weights = (of_reset, of_update, of_new), (of_reset, of_update, of_recalled)
        for gate in tl.static_range(3):
            tl.store(grad_inputs + (place * 3 + gate) * units + unit, to_inputs[gate], exist)
            tl.store(grad_recalled + (traced * 3 + gate) * units + unit, to_weights[gate], exist)
