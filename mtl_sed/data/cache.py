"""Mel magnitudes and other values for each clip, computed once and memory-mapped by every job that needs them."""

import hashlib
import zipfile
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, partial
from itertools import batched, chain, groupby
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import torch
from filelock import FileLock
from tqdm import tqdm

from mtl_sed.core.cores import sharing_cores
from mtl_sed.core.features import FeatureSettings, as_stored, decibels, frames_covering
from mtl_sed.core.labels import Clip
from mtl_sed.io.audio import audio_seconds, measure_all, read_spans, usable_seconds
from mtl_sed.io.digests import digests_of, on_channel
from mtl_sed.io.files import replacing
from mtl_sed.nn.fast.mels import FastMelMagnitudes

CACHE_VERSION = 3  # raise it when an entry's content changes
STORED = np.dtype(np.float16)
CLIPS_A_READING = 64  # the most clips of one file that are decoded in one go
READINGS_AHEAD = 3  # for each core


@dataclass(frozen=True)
class CachedRows:
    path: Path
    shape: tuple[int, int, int]  # The first axis has the clips.

    @property
    def rows(self) -> np.ndarray:
        """Map the file anew. A lasting map's pages would add up in the resident memory that schedulers limit."""
        return np.memmap(self.path, STORED, "r", shape=self.shape)


@dataclass(frozen=True)
class CachedMels(CachedRows):
    """Cached mels, with a row of (bands, frames) for each clip."""

    seconds: np.ndarray  # (clips,) before padding or cutting
    moments: np.ndarray  # (3, bands): the count, sum and sum of squares of decibels, without padding


def cached_mels(clips: Sequence[Clip], settings: FeatureSettings, cache_dir: Path, title: str) -> CachedMels:
    path = entry_path("mels", clips, settings.model_dump_json(), cache_dir)
    summary = ensure_entry(path, cache_dir, partial(_build, clips, settings, title), ("seconds", "moments"))
    return CachedMels(path, (len(clips), settings.bands, settings.clip_frames), **summary)


def entry_path(kind: str, clips: Sequence[Clip], method: str, cache_dir: Path) -> Path:
    """Return an entry's path, named by a hash of the clips' audio and of the `method` that turns it into rows."""
    audio = digests_of((clip.audio for clip in clips), cache_dir)
    spans = "".join(f"{on_channel(audio[c.audio], c.channel)} {c.start} {c.end}\n" for c in clips)
    return cache_dir / kind / f"{hashlib.sha256(f'{CACHE_VERSION} {method} {spans}'.encode()).hexdigest()[:32]}.f16"


def ensure_entry(
    path: Path, cache_dir: Path, build: Callable[[BinaryIO], Mapping[str, Any] | None], keys: Sequence[str] = ()
) -> dict[str, np.ndarray]:
    """Build the entry if it is missing or damaged, and return its summary.

    `build` writes the rows, and returns a summary that has these `keys`, or None if there are no keys.
    """
    summary_path = path.with_suffix(".npz")

    def stored() -> dict[str, np.ndarray] | None:
        with suppress(OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile), np.load(summary_path) as summary:
            if summary["digest"] == digests_of([path], cache_dir)[path]:
                return {key: summary[key] for key in keys}
        return None

    if (entry := stored()) is None:
        path.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(path.with_suffix(".lock")):
            if stored() is None:  # another job may have built it while this one waited
                # Written in order, not through a memory map, so that a full disk is an error rather than a bus fault.
                with replacing(path) as draft, draft.open("wb") as file:
                    summary = build(file) or {}
                with replacing(summary_path) as draft:
                    np.savez(draft, **summary, digest=digests_of([path], cache_dir)[path])
            entry = stored()
    assert entry is not None
    return entry


def readings_of(clips: Sequence[Clip]) -> list[list[int]]:
    """Group the indices of consecutive clips of one file and channel, so that each group is decoded in one go."""
    sounds = [(clip.audio, clip.channel) for clip in clips]
    by_file = (list(indices) for _, indices in groupby(range(len(clips)), sounds.__getitem__))
    return [list(reading) for indices in by_file for reading in batched(indices, CLIPS_A_READING)]


def band_statistics(entries: Sequence[CachedMels]) -> tuple[np.ndarray, np.ndarray]:
    """Return each band's mean and standard deviation in decibels."""
    count, total, squares = np.sum([entry.moments for entry in entries], axis=0)
    mean = total / count
    # A band that is silent throughout training must not amplify whatever it meets later.
    return mean, np.sqrt(np.maximum(squares / count - mean**2, 1.0))


def _build(clips: Sequence[Clip], settings: FeatureSettings, title: str, file: BinaryIO) -> dict[str, Any]:
    file_seconds = cache(audio_seconds)
    usable = measure_all(lambda c: usable_seconds(c, file_seconds(c.audio, c.channel), settings.clip_seconds), clips)
    seconds = [usable[clip] for clip in clips]
    transform = FastMelMagnitudes(settings)

    def extract(indices: list[int]) -> list[tuple[np.ndarray, np.ndarray]]:
        spans = [(clips[index].start, min(seconds[index], settings.clip_seconds)) for index in indices]
        first, extracted = clips[indices[0]], []
        waveforms = read_spans(first.audio, settings.sample_rate, spans, first.channel)
        for samples, (_, kept) in zip(waveforms, spans, strict=True):
            mels = transform(torch.from_numpy(samples))
            levels = decibels(mels[:, : frames_covering(kept, settings.hop_seconds)], settings.db_range)
            count = torch.full([settings.bands], levels.shape[1])
            extracted.append(
                (as_stored(mels).numpy(), torch.stack([count, levels.sum(1), levels.square().sum(1)]).numpy())
            )
        return extracted

    moments, cores = np.zeros((3, settings.bands)), torch.get_num_threads()
    with sharing_cores(cores, READINGS_AHEAD * cores) as parallel_map:
        results = chain.from_iterable(parallel_map(extract, readings_of(clips)))
        for mels, clip_moments in tqdm(results, f"Decoding {title}", len(clips), unit="clip", leave=False, delay=1):
            file.write(mels.tobytes())
            moments += clip_moments
    return {"seconds": seconds, "moments": moments}
