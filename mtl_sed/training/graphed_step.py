"""A step's augmentation, networks, loss and gradients as CUDA graphs, in place of a few thousand launches.

The optimiser stays with Lightning, so that clipping, accumulation and loss scaling work as they do elsewhere.
"""

from collections.abc import Callable, Hashable
from typing import Any

import torch
from pytorch_lightning.strategies import SingleDeviceStrategy, Strategy
from torch import Tensor, nn
from torch.utils._pytree import tree_leaves, tree_map_only

from mtl_sed.core.batch import Batch

Losses = Callable[[Batch, Tensor], dict[str, Tensor]]  # from a batch and the consistency weight
REHEARSALS = 2  # The first compiles kernels and lets cuDNN choose its own, which a graph cannot record.


def suits_graphs(strategy: Strategy) -> bool:
    """Tell whether the strategy uses a single GPU. A graph cannot record the communication between ranks."""
    return strategy.root_device.type == "cuda" and isinstance(strategy, SingleDeviceStrategy)


class GraphedStep:
    """Records `losses` as CUDA graphs at the first call, and again whenever the batch or the system changes form.

    A replay repeats the kernels and runs no Python, so whatever changes from step to step has to be a tensor.
    """

    def __init__(self, losses: Losses, system: nn.Module) -> None:
        self._losses, self._system = losses, system
        self._modules, self._parameters = list(system.modules()), list(system.parameters())
        self._form: Hashable = None

    def __call__(self, batch: Batch, weight: float) -> dict[str, Tensor]:
        """Return the batch's losses. Only `total` has a gradient, and the others are overwritten by the next call."""
        if (form := self._form_of(batch)) != self._form:
            self._form, self._recording = form, _Recording(self._losses, self._system, batch)
        recording = self._recording
        torch._foreach_copy_(recording.batch.tensors(), batch.tensors())
        recording.weight.fill_(weight)
        return recording.losses | {"total": _Replay.apply(recording, *recording.parameters)}

    def _form_of(self, batch: Batch) -> Hashable:
        """Return what a recording depends on, which may change between steps, as when a callback freezes layers."""
        return (
            tuple(leaf.shape if isinstance(leaf, Tensor) else leaf for leaf in tree_leaves(batch)),
            tuple(module.training for module in self._modules),
            tuple((parameter.requires_grad, parameter.data_ptr()) for parameter in self._parameters),
        )


class _Recording:
    def __init__(self, losses: Losses, system: nn.Module, batch: Batch) -> None:
        device = batch.mels.device
        self.batch = tree_map_only(Tensor, Tensor.clone, batch)
        self.weight, self.total_gradient = torch.zeros((), device=device), torch.ones((), device=device)
        self.forward, self.backward = torch.cuda.CUDAGraph(), torch.cuda.CUDAGraph()
        trained = [parameter for parameter in system.parameters() if parameter.requires_grad]
        # Autocast's cache would keep 16-bit copies of the weights as they were when recorded.
        casting = torch.autocast(device.type, enabled=torch.is_autocast_enabled(device.type), cache_enabled=False)

        def forward() -> dict[str, Tensor]:
            with casting:
                return losses(self.batch, self.weight)

        def backward(total: Tensor) -> dict[Tensor, Tensor]:
            with torch.autocast(device.type, enabled=False):
                found = torch.autograd.grad(total, trained, self.total_gradient, allow_unused=True)
            return {key: value.contiguous() for key, value in zip(trained, found, strict=True) if value is not None}

        # Recording leaves no trace in the norms' statistics or the random numbers, so a resumed run is unchanged.
        buffers = list(system.buffers())
        before, stream = [buffer.clone() for buffer in buffers], torch.cuda.Stream(device)
        stream.wait_stream(torch.cuda.current_stream(device))
        with torch.random.fork_rng([device]):
            with torch.cuda.stream(stream):
                for _ in range(REHEARSALS):
                    backward(forward()["total"])
            # Other threads may go on using CUDA, as the one that reads batches ahead does.
            with torch.cuda.graph(self.forward, stream=stream, capture_error_mode="thread_local"):
                found = forward()
            with torch.cuda.graph(self.backward, self.forward.pool(), stream, capture_error_mode="thread_local"):
                gradients = backward(found["total"])
        torch.cuda.current_stream(device).wait_stream(stream)
        torch._foreach_copy_(buffers, before)
        self.losses = {name: loss.detach() for name, loss in found.items()}
        self.parameters, self.gradients = list(gradients), list(gradients.values())


class _Replay(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, recording: _Recording, *parameters: Tensor) -> Tensor:
        ctx.recording = recording
        recording.forward.replay()
        return recording.losses["total"].clone()

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        recording: _Recording = ctx.recording
        recording.total_gradient.copy_(grads[0])
        recording.backward.replay()
        return None, *torch._foreach_mul(recording.gradients, 1)  # Copies, since the next replay overwrites them.
