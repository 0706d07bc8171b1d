"""Random crops of whole recordings, from the consecutive clips in which they are cached."""

import math
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import count, pairwise, tee

import numpy as np
import torch
from torch import Tensor

from mtl_sed.core.batch import Batch
from mtl_sed.core.features import frames_covering
from mtl_sed.data.clip_set import ClipSet
from mtl_sed.data.feeds import Feed

STREAM = 2**16  # keeps the crops' random numbers separate from the sampler's


class Crops:
    """Shifts each clip by up to half its length into the audio before or after it, in whole frames.

    A clip with clip-level labels, such as tags, is not shifted. A scene is no obstacle, since it holds for the
    neighbouring clips too.
    """

    def __init__(self, clips: ClipSet, clip_seconds: float, seed: int) -> None:
        self.seed = seed
        self.span = math.floor(clip_seconds / clips.grid.seconds + 1e-4)  # frames, from one clip's start to the next's
        self.frames = np.array([frames_covering(seconds, clips.grid.seconds) for seconds in clips.seconds])
        self.frames = self.frames.clip(max=self.span)
        tagging = [task for task in clips.tasks.values() if not task.is_exclusive]
        movable = [all(task.clip_target(clip) is None for task in tagging) for clip in clips.clips]
        self.is_continued = np.zeros(len(clips), bool)
        for index, (clip, after) in enumerate(pairwise(clips.clips)):
            adjoins = clip.audio == after.audio and math.isclose(clip.start + clip_seconds, after.start, abs_tol=1e-6)
            is_alike = clips.kinds[index] == clips.kinds[index + 1] and movable[index] and movable[index + 1]
            self.is_continued[index] = adjoins and is_alike

    def __call__(self, feed: Feed, batches: Iterable[list[int]], first: int) -> Iterator[Batch]:
        """Yield the cropped batches. `first` is the first batch's number in the run, which seeds the crops."""
        asked, drawn = tee(map(self._drawn, batches, count(first)))
        for both, (_, shifts) in zip(feed(indices for indices, _ in asked), drawn, strict=True):
            yield _moved(both, torch.from_numpy(shifts).to(both.mels.device, non_blocking=True), self.span)

    def _drawn(self, indices: list[int], number: int) -> tuple[list[int], np.ndarray]:
        """Draw a shift for each clip, which never takes it past an end of its recording.

        Return the clips' indices followed by those of the neighbours that they move towards, and the shifts.
        """
        own = np.array(indices)
        shifts = np.random.default_rng([self.seed, STREAM, number]).integers(self.span, size=len(own)) - self.span // 2
        earliest = np.where(self.is_continued[own - 1], -self.span, 0)
        later = np.where(self.is_continued[own], self.frames[(own + 1) % len(self.frames)], 0)
        shifts = np.minimum(shifts, self.frames[own] + later - self.span).clip(earliest)
        return [*indices, *(own + np.sign(shifts)).tolist()], shifts


def _moved(both: Batch, shifts: Tensor, span: int) -> Batch:
    """Return the shifted clips. The first half of `both` has the clips, and the second half their neighbours."""
    clips = len(shifts)

    def moved(values: Tensor, axis: int, each: int = 1) -> Tensor:
        length, shift = values.shape[axis], shifts[:, None] * each
        places = torch.arange(length, device=shifts.device) + shift
        is_outside = (places < 0) | ((places >= span * each) & (shift > 0))
        places = places.where(~is_outside, length + (places - shift.sign() * span * each).clamp(max=length - 1))
        places = places[:, None] if axis == 2 else places.view(clips, length, *[1] * (values.ndim - 2))
        return torch.cat(values.split(clips), axis).gather(axis, places.expand_as(values[:clips]))

    targets = {
        task: labels._replace(
            frames=moved(labels.frames, 1),
            frames_known=moved(labels.frames_known, 1),
            clip=labels.clip[:clips],
            clip_known=labels.clip_known[:clips],
        )
        for task, labels in both.targets.items()
    }
    mels, audible = moved(both.mels, 2, both.stride), moved(both.audible, 1)
    batch = both._replace(mels=mels, audible=audible, targets=targets).with_encoded(partial(moved, axis=1))
    return batch._replace(kinds=both.kinds[:clips], indices=both.indices[:clips], unlabelled=both.unlabelled // 2)
