"""`train.py` in bfloat16 on a CPU that lacks it, to see what the rounding does to a run. It takes the same overrides.

Hardware multiplies bfloat16 exactly, adds in float32 and rounds the result. Float32 routines do the same here, far
sooner than PyTorch's own fallback.
"""

import sys

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map_only

from mtl_sed.commands.hydra.apps import run_command

aten = torch.ops.aten
PRODUCTS = {aten.mm, aten.bmm, aten.addmm, aten.baddbmm_, aten.convolution, aten.convolution_backward}


class Emulation(TorchDispatchMode):
    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        if function.overloadpacket not in PRODUCTS or args[0].dtype != torch.bfloat16:
            return function(*args, **kwargs or {})
        exact = function(*tree_map_only(Tensor, Tensor.float, args), **kwargs or {})
        if function.overloadpacket is aten.baddbmm_:
            return args[0].copy_(exact)
        return tree_map_only(Tensor, Tensor.bfloat16, exact)


if __name__ == "__main__":
    with Emulation():
        run_command("train", [*sys.argv[1:], "trainer.precision=bf16-mixed"])
