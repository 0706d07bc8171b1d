"""Mel magnitudes, computed once and memory-mapped by every job that needs them."""

import hashlib
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from filelock import FileLock
from tqdm import tqdm

from mtl_sed.audio import read_mono, usable_seconds
from mtl_sed.errors import UserError, some
from mtl_sed.features import FeatureSettings, MelMagnitudes, decibels, frames_covering
from mtl_sed.files import fingerprint, replacing
from mtl_sed.labels import Clip

CACHE_VERSION = 1  # raise it when an entry's content changes
STORED = np.dtype(np.float16)
CLIPS_IN_FLIGHT = 256


@dataclass(frozen=True)
class CachedMels:
    path: Path
    shape: tuple[int, int, int]  # clips, bands, frames
    seconds: np.ndarray  # (clips,) before padding or cutting
    moments: np.ndarray  # (3, bands): the count, sum and sum of squares of decibels, without padding

    @property
    def mels(self) -> np.ndarray:
        """Mapped anew on each use. Pages of a lasting map would add up in the resident memory that schedulers limit."""
        return np.memmap(self.path, STORED, "r", shape=self.shape)


def cached_mels(clips: Sequence[Clip], settings: FeatureSettings, cache_dir: Path, title: str) -> CachedMels:
    entry = cache_dir / "mels" / _key(clips, settings)
    mels_path, summary_path = entry.with_suffix(".f16"), entry.with_suffix(".npz")
    shape = (len(clips), settings.bands, settings.clip_frames)

    def is_whole() -> bool:
        return (
            summary_path.exists()
            and mels_path.exists()
            and mels_path.stat().st_size == STORED.itemsize * np.prod(shape)
        )

    if not is_whole():
        entry.parent.mkdir(parents=True, exist_ok=True)
        lock = FileLock(entry.with_suffix(".lock"))
        with lock:
            if not is_whole():  # another job may have built it while this one waited
                _build(clips, settings, mels_path, summary_path, title)
    with np.load(summary_path) as summary:
        return CachedMels(mels_path, shape, summary["seconds"], summary["moments"])


def band_statistics(entries: Sequence[CachedMels]) -> tuple[np.ndarray, np.ndarray]:
    """Each band's mean and deviation in decibels."""
    count, total, squares = np.sum([entry.moments for entry in entries], axis=0)
    mean = total / count
    # A band that is silent throughout training must not amplify whatever it meets later.
    return mean, np.sqrt(np.maximum(squares / count - mean**2, 1.0))


def _key(clips: Sequence[Clip], settings: FeatureSettings) -> str:
    digest = hashlib.sha256(f"{CACHE_VERSION} {settings.model_dump_json()}".encode())
    for clip in clips:
        digest.update(ascii((str(clip.audio), *fingerprint(clip.audio), clip.start, clip.end)).encode())
    return digest.hexdigest()[:32]


def _build(clips: Sequence[Clip], settings: FeatureSettings, mels_path: Path, summary_path: Path, title: str) -> None:
    seconds = _durations(clips, settings)
    transform = MelMagnitudes(settings)

    def extract(index: int) -> tuple[np.ndarray, np.ndarray]:
        clip, kept = clips[index], min(seconds[index], settings.clip_seconds)
        mels = transform(torch.from_numpy(read_mono(clip.audio, settings.sample_rate, clip.start, kept)))
        levels = decibels(mels[:, : frames_covering(kept, settings.hop_seconds)], settings.db_range)
        moments = torch.stack([torch.full([settings.bands], levels.shape[1]), levels.sum(1), levels.square().sum(1)])
        return mels.clamp(max=float(np.finfo(STORED).max)).half().numpy(), moments.numpy()

    moments = np.zeros((3, settings.bands))
    # Written in order, not through a memory map, so that a full disk is an error rather than a bus fault.
    with replacing(mels_path) as draft, draft.open("wb") as file, _one_thread_per_core() as parallel_map:
        results = parallel_map(extract, len(clips))
        for mels, clip_moments in tqdm(results, f"Decoding {title}", len(clips), unit="clip", leave=False):
            file.write(mels.tobytes())
            moments += clip_moments
    with replacing(summary_path) as draft:
        np.savez(draft, seconds=seconds, moments=moments)


def _durations(clips: Sequence[Clip], settings: FeatureSettings) -> list[float]:
    """Opens every file before any is decoded, so that all the broken ones are named at once."""
    seconds, problems = [], []
    for clip in clips:
        try:
            seconds.append(usable_seconds(clip, settings.clip_seconds))
        except UserError as error:
            problems.append(str(error))
    if problems:
        raise UserError("mend or remove these audio files:\n  " + some(problems, 20, "\n  "))
    return seconds


@contextmanager
def _one_thread_per_core() -> Iterator[Callable]:
    """Yield an ordered map over range(count). Decoding, resampling and the transform all release the GIL."""
    cores = torch.get_num_threads()
    pool = ThreadPoolExecutor(cores, initializer=torch.set_num_threads, initargs=(1,))

    def parallel_map(function: Callable, count: int) -> Iterator:
        for first in range(0, count, CLIPS_IN_FLIGHT):
            yield from pool.map(function, range(first, min(first + CLIPS_IN_FLIGHT, count)))

    try:
        yield parallel_map
    finally:
        pool.shutdown(cancel_futures=True)
        torch.set_num_threads(cores)
