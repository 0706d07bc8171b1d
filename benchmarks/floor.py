"""The least time that a network's products could take: their arithmetic, at this device's best rate."""

import math
from functools import cache
from unittest.mock import patch

import torch
from torch import Tensor
from torch.utils.flop_counter import FlopCounterMode

from benchmarks.measure import DEVICE, median_seconds
from mtl_sed.nn.fast.winograd import WinogradConv
from mtl_sed.nn.network import Network
from mtl_sed.nn.precision import has_bfloat16

BFLOAT16 = has_bfloat16(torch.device(DEVICE))


@cache
def flops_a_second() -> float:
    size = 2048 if DEVICE == "cpu" else 8192
    square = torch.randn(size, size, device=DEVICE, dtype=torch.bfloat16 if BFLOAT16 else torch.float32)
    return 2 * size**3 / median_seconds(lambda: (square @ square)[0, 0].item(), 9)


@torch.no_grad()
def forward_seconds(network: Network) -> float:
    """For one clip. A convolution that takes Winograd's transform on this device counts half."""
    settings = network.eval().settings
    mels = torch.ones(1, settings.features.bands, settings.features.clip_frames)
    audible = torch.ones(1, settings.clip_frames, dtype=torch.bool)
    in_place = {torch.ops.aten.baddbmm_: lambda _, left, right, **__: 2 * math.prod(left) * right[-1]}
    with (
        patch.object(Tensor, "is_cpu", False),  # for the layers that a GPU takes, whose products the counter sees
        FlopCounterMode(display=False, custom_mapping=in_place) as counter,
    ):
        network(mels, audible)
    with patch.object(WinogradConv, "apply", wraps=WinogradConv.apply) as winograd:
        if DEVICE == "cpu" and not BFLOAT16:
            network(mels, audible)
    spared = sum(maps.shape[:3].numel() * kernels[0].numel() for (maps, _, kernels), _ in winograd.call_args_list)
    return (counter.get_total_flops() - spared) / flops_a_second()
