"""A stretch of a clip as a picture and a sound that a page can hold."""

import base64
import io

import numpy as np
import soundfile
import soxr
import torch
from matplotlib.image import imsave

from mtl_sed.core.features import FeatureSettings, spectrogram

SHOWN_DECIBELS = 70
LOWEST_RATE, HIGHEST_RATE = 8000, 48000  # which every browser plays
LONGEST_SOUND = 30  # seconds


def spectrogram_uri(samples: np.ndarray, features: FeatureSettings) -> str:
    """Return a data URI with a PNG of the model's mel bands, for at most one clip of audio."""
    levels = spectrogram(torch.from_numpy(samples), features).numpy()
    lowest = max(levels.max() - SHOWN_DECIBELS, float(np.quantile(levels, 0.02)))
    imsave(file := io.BytesIO(), levels, vmin=lowest, cmap="magma", format="png", origin="lower")
    return _uri("image/png", file)


def slowdown(rate: int) -> float:
    """Return the factor by which playback is slowed, so that ultrasound becomes audible."""
    return max(1, rate / HIGHEST_RATE)


def sound_uri(samples: np.ndarray, rate: int) -> str:
    """Return a data URI with the audio as FLAC, normalised to near full scale."""
    played = min(rate, HIGHEST_RATE)
    samples = samples[: LONGEST_SOUND * played]
    if played < LOWEST_RATE:
        samples, played = soxr.resample(samples, played, LOWEST_RATE), LOWEST_RATE
    loudest = max(np.abs(samples).max(initial=0), 1e-9)
    soundfile.write(file := io.BytesIO(), 0.9 * samples / loudest, played, "PCM_16", format="FLAC")
    return _uri("audio/flac", file)


def _uri(media_type: str, file: io.BytesIO) -> str:
    return f"data:{media_type};base64,{base64.b64encode(file.getvalue()).decode()}"
