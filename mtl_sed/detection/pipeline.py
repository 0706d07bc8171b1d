"""Scoring recordings' windows in batches that run on from one recording to the next."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, islice
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from tqdm import tqdm

from mtl_sed.core.cores import sharing_cores
from mtl_sed.core.errors import UserError
from mtl_sed.core.features import MelMagnitudes, as_stored
from mtl_sed.core.parts import targets_in
from mtl_sed.detection.recording import Recording
from mtl_sed.detection.result import Piece
from mtl_sed.detection.tracks import FrameTracks, RawTracks
from mtl_sed.detection.windows import Window, Windowing
from mtl_sed.io.streams import Stream
from mtl_sed.nn.fast.kernels.compiling import are_thread_safe
from mtl_sed.nn.network import Network
from mtl_sed.scoring.postprocessing import PostProcessing
from mtl_sed.scoring.predictions import ClipOutput

Source = Callable[[], AbstractContextManager[Stream]]

# Elements in a batch's first feature map, which is its largest. Past 32 MB, a CPU's allocator takes fresh pages for
# every batch.
BATCH_ELEMENTS = {"cpu": 6_000_000, "gpu": 128_000_000}
WEIGHTS_AN_ELEMENT = 4  # the most weights per batch element, since each batch also pays for reading the weights
LARGEST_BATCH = 64
MOST_AT_ONCE = 4  # batches that run at once on a CPU; each takes memory and competes for the GIL
MOST_SCORE_BYTES = 400_000_000
PROGRESS_FORMAT = "{l_bar}{bar}| {elapsed}<{remaining}"


class _Batch(NamedTuple):
    windows: list[tuple[Recording, Window]]
    finished: list[Recording]  # the recordings that have no window in a later batch
    unfinished: Recording | None
    sources_read: float


class Scored(NamedTuple):
    mels: Tensor
    output: ClipOutput
    problem: str | None  # why the scores are of no use, in words that follow the recording's name


@dataclass(frozen=True)
class Pipeline:
    network: Network
    post_processing: PostProcessing
    front_end: MelMagnitudes
    score: Callable[[Tensor, Tensor, Tensor | None], list[ClipOutput]]  # takes mels, `audible` and encoded frames
    encoder: Callable[[np.ndarray], Tensor] | None = None  # from a window's samples to its encoded frames
    limits_scores: bool = True
    tracks: type[RawTracks] = FrameTracks

    @cached_property
    def batch_size(self) -> int:
        settings = self.network.settings
        elements = settings.features.bands * settings.features.clip_frames * settings.shared.channels[0]
        budget = BATCH_ELEMENTS["cpu" if self.front_end.window.is_cpu else "gpu"]
        budget = max(budget, self._weights // WEIGHTS_AN_ELEMENT)
        return min(max(1, budget // elements), LARGEST_BATCH)

    @cached_property
    def _windowing(self) -> Windowing:
        return Windowing(self.network.settings)

    @cached_property
    def _weights(self) -> int:
        return sum(weight.numel() for weight in self.network.parameters())

    def _batches_at_once(self) -> int:
        """Return how many batches to score in parallel.

        A large network keeps all cores busy by itself, and other people's layers may not be thread-safe.
        """
        has_other_layers = self.encoder or any(targets_in(self.network.settings.model_dump()))
        is_large = self._weights // WEIGHTS_AN_ELEMENT > BATCH_ELEMENTS["cpu"]
        if has_other_layers or is_large or not self.front_end.window.is_cpu:
            return 1
        return max(count for count in range(1, MOST_AT_ONCE + 1) if torch.get_num_threads() % count == 0)

    def run(self, sources: Sequence[Source], scores: bool, overview: bool, progress: bool) -> Iterator[Piece]:
        """Yield each source's result in order, once its last window is scored, preceded by any undecoded scores."""
        bar = tqdm(None, "Detecting", len(sources), False, bar_format=PROGRESS_FORMAT, delay=2, disable=not progress)
        with bar:
            for batch, scored in self._scored(self._batches(sources, scores, overview)):
                for (recording, window), (mels, output, problem) in zip(batch.windows, scored, strict=True):
                    if problem:
                        recording.error = UserError(f"{recording.name} {problem}")
                    recording.add(window, mels, output)
                bar.update(batch.sources_read - bar.n)
                if batch.unfinished is None:
                    bar.close()
                yield from (piece for recording in batch.finished for piece in recording.pieces(is_last=True))
                yield from batch.unfinished.pieces(is_last=False) if batch.unfinished else ()

    def _batches(self, sources: Sequence[Source], scores: bool, overview: bool) -> Iterator[_Batch]:
        """Yield batches of the sources' windows. The last batch may be empty."""
        windows: list[tuple[Recording, Window]] = []
        finished: list[Recording] = []
        for index, source in enumerate(sources):
            recording = Recording(self.network, self.post_processing, scores, overview, self.tracks)
            for window, share_read in self._windows(source, recording, scores and self.limits_scores):
                windows.append((recording, window))
                if len(windows) == self.batch_size:
                    yield _Batch(windows, finished, recording, index + share_read)
                    windows, finished = [], []
            finished.append(recording)
        yield _Batch(windows, finished, None, len(sources))

    def _scored(self, batches: Iterator[_Batch]) -> Iterator[tuple[_Batch, list[Scored]]]:
        """Score several batches in parallel, unless there are so few that a core would stand idle."""

        def score(batch: _Batch) -> tuple[_Batch, list[Scored]]:
            return batch, self.score_batch([window for _, window in batch.windows]) if batch.windows else []

        workers = self._batches_at_once()
        first = list(islice(batches, 2 * workers)) if workers > 1 else []
        if len(first) < 2 * workers or not are_thread_safe():  # This call starts Numba's threads.
            yield from map(score, chain(first, batches))
            return
        with sharing_cores(workers, workers) as parallel_map:
            yield from parallel_map(score, chain(first, batches))

    def _windows(self, source: Source, recording: Recording, scores: bool) -> Iterator[tuple[Window, float]]:
        """Yield each window and the share of the source read so far. A read error is stored in `recording.error`."""
        settings = self.network.settings
        columns = sum(len(task.classes) for task in self.network.tasks.values() if task.has_frames)
        score_bytes_a_second = scores * 4 * columns / settings.frame_seconds
        try:
            with source() as stream:
                recording.name = stream.name
                for window in self._windowing.cut(stream):
                    if stream.seconds * score_bytes_a_second > MOST_SCORE_BYTES:
                        limit = f"{MOST_SCORE_BYTES / 1e6:g} MB"
                        remedy = "split it, or leave out --scores (in Python, give scores=False)"
                        raise UserError(f"the frame scores of {stream.name} would pass {limit}; {remedy}")
                    yield window, min(stream.frames_read / (stream.expected_frames or float("inf")), 1)
                recording.seconds = stream.seconds
        except (UserError, OSError) as error:
            recording.error = UserError(str(error))

    def score_batch(self, windows: Sequence[Window]) -> list[Scored]:
        """Score the windows. This changes no state, so any thread may call it."""
        mels = self._mels([torch.from_numpy(window.samples) for window in windows])
        audible = torch.arange(self.network.settings.clip_frames) < torch.tensor([[w.frames] for w in windows])
        overflows = mels.isnan().any((1, 2)).tolist()
        mels = mels.nan_to_num()  # NaN would spread to the batch's other clips.
        encoded = torch.stack([self.encoder(window.samples) for window in windows]) if self.encoder else None
        outputs = self.score(mels, audible, encoded)
        return list(map(Scored, mels, outputs, map(_problem, outputs, overflows)))

    def _mels(self, clips: Sequence[Tensor]) -> Tensor:
        """Compute the clips' mels: one by one on a CPU, which keeps them in its cache, and together on a GPU."""
        if (like := self.front_end.window).is_cpu:
            return torch.stack([as_stored(self.front_end(clip)) for clip in clips])
        padded = like.new_zeros(len(clips), self.network.settings.features.clip_samples)
        for row, clip in zip(padded, clips, strict=True):
            row[: len(clip)].copy_(clip, non_blocking=True)
        return as_stored(self.front_end(padded))


def _problem(output: ClipOutput, overflows: bool) -> str | None:
    if not all(np.isfinite(scores).all() for scores in output.by_task.values()):
        return "gets scores that are NaN, so the model is broken"
    return "is far too loud: floats have a full scale of 1" if overflows else None
