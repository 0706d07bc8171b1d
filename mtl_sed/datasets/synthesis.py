"""The sounds of the built-in corpus."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from mtl_sed.core.labels import Event

RATE = 16000
SECONDS = 10


def _band_noise(rng: Generator, samples: int, centre_hz: float, octaves: float) -> np.ndarray:
    frequencies = np.fft.rfftfreq(RATE, 1 / RATE) + 1
    shape = np.exp(-0.5 * (np.log2(frequencies / centre_hz) / octaves) ** 2)
    return np.resize(np.fft.irfft(shape * np.exp(2j * np.pi * rng.random(len(shape))), RATE), samples)


def _harmonics(pitch_hz: np.ndarray, count: int) -> np.ndarray:
    phase = 2 * np.pi * np.cumsum(pitch_hz) / RATE
    return np.sum([np.sin(harmonic * phase) / harmonic for harmonic in range(1, count + 1)], axis=0)


class Sound(NamedTuple):
    seconds: tuple[float, float]
    render: Callable[[Generator, np.ndarray], np.ndarray]  # takes the time of each sample, and returns the waveform


SOUNDS = {
    "beep": Sound((0.4, 0.9), lambda rng, t: _harmonics(np.full_like(t, rng.uniform(2600, 3200)), 1)),
    "chirp": Sound((0.5, 1.0), lambda rng, t: _harmonics(rng.uniform(1200, 1500) * (1 + 3 * t % 0.5), 2)),
    "hiss": Sound((2.0, 5.0), lambda rng, t: _band_noise(rng, len(t), rng.uniform(5000, 6500), 0.25)),
    "motor": Sound((2.0, 5.0), lambda rng, t: _harmonics(np.full_like(t, rng.uniform(110, 150)), 4)),
    "rattle": Sound((0.6, 1.4), lambda rng, t: _band_noise(rng, len(t), 2000, 0.2) * np.exp(-3 * (t * 12 % 1))),
    "siren": Sound((1.5, 3.0), lambda rng, t: _harmonics(rng.uniform(700, 850) + 150 * np.sin(9 * t), 1)),
}


class Scene(NamedTuple):
    background_hz: float
    events: tuple[str, ...]


SCENES = {
    "garden": Scene(900, ("chirp", "hiss", "rattle", "siren")),
    "street": Scene(150, ("beep", "chirp", "motor", "siren")),
    "workshop": Scene(3000, ("beep", "hiss", "motor", "rattle")),
}


def mix(rng: Generator, scene: str) -> tuple[np.ndarray, list[Event]]:
    """Return a scene's background mixed with two or three of its events, which may overlap, and those events."""
    audio = _band_noise(rng, SECONDS * RATE, SCENES[scene].background_hz, 1.5)
    audio = audio / audio.std() + 0.2 * rng.standard_normal(len(audio))
    events = []
    for label in rng.choice(SCENES[scene].events, rng.integers(2, 4), replace=False).tolist():
        samples = int(rng.uniform(*SOUNDS[label].seconds) * RATE)
        start = int(rng.integers(len(audio) - samples))
        sound = SOUNDS[label].render(rng, np.arange(samples) / RATE)
        audio[start : start + samples] += 10 ** (rng.uniform(4, 16) / 20) * sound / sound.std()
        events.append(Event(label, round(start / RATE, 3), round((start + samples) / RATE, 3)))
    return audio * rng.uniform(0.2, 0.9) / np.abs(audio).max(), events
