"""Compile the Triton kernels for a card that need not be there, and print the shared memory that each takes."""

import sys

import torch
import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource

from mtl_sed.nn.blocks import GatedPool
from mtl_sed.nn.dynamic_conv import FrequencyDynamicConv
from mtl_sed.nn.fast import backends
from mtl_sed.nn.fast.gpu import gate, recurrence, row_conv
from mtl_sed.nn.fast.swap import use_fast_forms
from mtl_sed.nn.gru import BiGru

POINTERS = {torch.float32: "*fp32", torch.bfloat16: "*bf16", torch.int64: "*i64"}


def compile_only(kernel, programs, *arguments, **options):
    tuning = {name: options.pop(name) for name in ("num_warps", "num_stages") if name in options}
    values, signature, constants, aligned = dict(zip(kernel.arg_names, arguments, strict=False)) | options, {}, {}, {}
    for index, parameter in enumerate(kernel.params):
        if parameter.is_constexpr:
            signature[parameter.name], constants[parameter.name] = "constexpr", values[parameter.name]
        elif isinstance(value := values[parameter.name], torch.Tensor):
            signature[parameter.name], aligned[index,] = POINTERS[value.dtype], [["tt.divisibility", 16]]
        else:
            signature[parameter.name] = "i32"
    source, card = ASTSource(kernel, signature, constants, aligned), GPUTarget("cuda", int(sys.argv[1]), 32)
    print("shared", kernel.__name__, triton.compile(source, card, tuning).metadata.shared)


if __name__ == "__main__":
    gate.launch = recurrence.launch = row_conv.launch = compile_only
    backends.suits_triton = lambda tensor: True
    maps = torch.randn(1, 128, 2, 156, dtype=torch.bfloat16, requires_grad=True)
    for layer in (GatedPool(128, (2, 2), 0.5, 0.1), FrequencyDynamicConv(128, 128)):
        use_fast_forms(layer)(maps).sum().backward()
    use_fast_forms(BiGru(4, 128, 1))(torch.randn(2, 3, 4)).sum().backward()
