"""A frozen encoder's frames, computed once and cached like the mels."""

import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import BinaryIO

import numpy as np
from tqdm import tqdm

from mtl_sed.core.errors import UserError
from mtl_sed.core.labels import Clip
from mtl_sed.core.parts import code_of
from mtl_sed.data.cache import CachedRows, ensure_entry, entry_path, readings_of
from mtl_sed.io.audio import read_spans
from mtl_sed.nn.encoder import FrozenEncoder


def cached_frames(
    clips: Sequence[Clip], seconds: np.ndarray, encoder: FrozenEncoder, cache_dir: Path, title: str
) -> CachedRows:
    """Return the encoder's cached frames, (frames, features) for each clip. `seconds` are the clips' lengths."""
    frozen = encoder.spec.frozen_part
    framing = encoder.sample_rate, encoder.clip_samples, encoder.frames, encoder.frame_seconds
    path = entry_path("encoded", clips, json.dumps([frozen, code_of(frozen), framing], sort_keys=True), cache_dir)

    def waveforms() -> Iterator[np.ndarray]:
        for indices in readings_of(clips):
            spans = [(clips[index].start, float(seconds[index])) for index in indices]
            yield from read_spans(clips[indices[0]].audio, encoder.sample_rate, spans, clips[indices[0]].channel)

    def build(file: BinaryIO) -> None:
        shown = tqdm(waveforms(), f"Encoding {title}", len(clips), unit="clip", leave=False, delay=1)
        for clip, samples in zip(clips, shown, strict=True):
            if (frames := encoder(samples)).isnan().any():
                raise UserError(f"the encoder gives NaN for {clip.name}, in {clip.audio}")
            file.write(frames.numpy().tobytes())

    ensure_entry(path, cache_dir, build)
    return CachedRows(path, (len(clips), encoder.frames, encoder.features))
