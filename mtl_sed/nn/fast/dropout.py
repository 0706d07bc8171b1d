"""Dropout that takes four decisions from each random number, since a CPU draws them one at a time."""

import math

import torch
from torch import Tensor, nn

from mtl_sed.nn.fast.kernels.compiling import suits_kernels

WORDS = 2**16  # The probability is rounded to a multiple of 1 / WORDS.


class FastDropout(nn.Dropout):
    def forward(self, input: Tensor) -> Tensor:
        dropped = round(self.p * WORDS)
        if not (self.training and 0 < dropped < WORDS and suits_kernels(input)) or self.inplace:
            return super().forward(input)
        numbers = input.new_empty(math.ceil(input.numel() / 4), dtype=torch.int64).random_(-(2**63), None)
        words = numbers.view(torch.int16).as_strided(input.shape, torch.empty_like(input, device="meta").stride())
        kept = words.float().ge_(dropped - WORDS // 2).to(input.dtype)  # A mask of booleans takes twice as long.
        return input * kept.mul_(WORDS / (WORDS - dropped))
