"""Where bfloat16 is used."""

import torch
from torch import Tensor


def has_bfloat16(device_type: str) -> bool:
    """Whether the hardware multiplies bfloat16 natively; emulation is slower than float32."""
    if device_type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    capabilities = torch.cpu.get_capabilities()
    return bool(capabilities.get("avx512_bf16") or capabilities.get("amx_bf16"))


def compute_dtype(x: Tensor) -> torch.dtype:
    """The type that autocast would give a matrix product of `x`."""
    device_type = x.device.type
    return torch.get_autocast_dtype(device_type) if torch.is_autocast_enabled(device_type) else x.dtype


def without_autocast(x: Tensor) -> torch.autocast:
    return torch.autocast(x.device.type, enabled=False)
