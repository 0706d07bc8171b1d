"""Triangular filters on a mel scale. In float32 they equal torchaudio's, on which stored models were trained."""

import math
from typing import Literal

import torch
from torch import Tensor

MelScale = Literal["htk", "slaney"]

# Slaney's scale is linear up to a knee, and logarithmic above it.
KNEE_HZ, HZ_A_MEL, LOG_STEP = 1000.0, 200 / 3, math.log(6.4) / 27
KNEE_MELS = KNEE_HZ / HZ_A_MEL


def mel_filters(bins: int, bands: int, lowest_hz: float, highest_hz: float, rate: int, scale: MelScale) -> Tensor:
    """Return the filters, (bands, bins). HTK's triangles have equal heights, and Slaney's have equal areas."""
    edges = _to_hertz(torch.linspace(_to_mels(lowest_hz, scale), _to_mels(highest_hz, scale), bands + 2), scale)
    lower, centre, upper = edges[:-2, None], edges[1:-1, None], edges[2:, None]
    hertz = torch.linspace(0, rate // 2, bins)
    triangles = torch.minimum((hertz - lower) / (centre - lower), (upper - hertz) / (upper - centre)).clamp(min=0)
    return triangles * (2 / (upper - lower)) if scale == "slaney" else triangles


def _to_mels(hertz: float, scale: MelScale) -> float:
    if scale == "htk":
        return 2595 * math.log10(1 + hertz / 700)
    return hertz / HZ_A_MEL if hertz < KNEE_HZ else KNEE_MELS + math.log(hertz / KNEE_HZ) / LOG_STEP


def _to_hertz(mels: Tensor, scale: MelScale) -> Tensor:
    if scale == "htk":
        return 700 * (10 ** (mels / 2595) - 1)
    return torch.where(mels < KNEE_MELS, HZ_A_MEL * mels, KNEE_HZ * (LOG_STEP * (mels - KNEE_MELS)).exp())
