"""One network's pass over held-out clips, a batch at a time."""

import math
from collections.abc import Collection
from functools import reduce
from operator import add
from typing import NamedTuple, Self

import torch
from torch import Tensor
from tqdm import tqdm

from mtl_sed.core.batch import Batch, Outputs, Targets
from mtl_sed.core.devices import exact_float32
from mtl_sed.core.tasks import TaskSpec
from mtl_sed.data.clip_set import ClipSet
from mtl_sed.detection.detector import clip_outputs
from mtl_sed.distributed import ranks
from mtl_sed.nn.network import Network
from mtl_sed.scoring.counts import Counts
from mtl_sed.scoring.predictions import ClipOutput, Predictions
from mtl_sed.scoring.reference import Reference

THRESHOLD = 0.5  # for an auxiliary task's scores, and for its soft targets


class _Scored(NamedTuple):
    outputs: dict[int, ClipOutput]  # by the clips' indices
    counts: dict[str, tuple[Counts, Counts]]  # of each task's frames, and of its clips


class ScoringPass:
    """Collects the scores of the `predicted` tasks. For `counted` tasks, it keeps only counts of hits and errors."""

    def __init__(
        self,
        network: Network,
        clips: ClipSet,
        predicted: Collection[str],
        counted: Collection[str],
        most_counted_batches: float = math.inf,
    ) -> None:
        self.network, self.clips, self.predicted, self.counted = network, clips, predicted, counted
        batches = clips.in_order()
        spacing = max(1, math.ceil(len(batches) / most_counted_batches))
        self._sample = {batch[0] for batch in batches[::spacing]}  # A batch with one of these clips is counted.
        self._batches: dict[int, _Scored] = {}  # by their first clips, so that a repeated one counts once

    @torch.no_grad()
    @exact_float32()
    def add(self, batch: Batch) -> None:
        """Score one batch. The network must be in evaluation mode."""
        indices, device = batch.indices.tolist(), self.network.scaling.mean.device
        counted = () if self._sample.isdisjoint(indices) else self.counted
        encoded = batch.with_encoded(lambda frames: frames.to(device)).encoded
        logits = self.network(batch.mels.to(device), batch.audible.to(device), {*self.predicted, *counted}, encoded)
        found, audible = self.network.probabilities(logits), batch.audible.cpu()
        outputs = clip_outputs({task: found[task] for task in self.predicted}, audible)
        counts = {
            name: _counts(self.network.tasks[name], found[name], batch.targets[name], audible) for name in counted
        }
        self._batches[indices[0]] = _Scored(dict(zip(indices, outputs, strict=True)), counts)

    def over_all_clips(self) -> Self:
        """Score every batch in this process, without sharing the work between ranks."""
        for batch in tqdm(self.clips.batches(), "Detecting", len(self.clips.in_order()), leave=False, delay=1):
            self.add(batch)
        return self

    def gathered(self) -> Self:
        """Merge in the batches that the other ranks scored. Every rank must call this."""
        shares = ranks.from_each(self._batches)
        self._batches = dict(sorted((first, scored) for first, scored in reduce(dict.__or__, shares).items()))
        return self

    def predictions(self) -> tuple[Predictions, Reference]:
        """Return the predictions and the reference for the clips that were added."""
        outputs = {index: output for batch in self._batches.values() for index, output in batch.outputs.items()}
        durations = {self.clips.clips[index].name: float(self.clips.seconds[index]) for index in outputs}
        classes, frame_seconds = self.network.classes, self.network.settings.frame_seconds
        predictions = Predictions.of(list(outputs.values()), durations, classes, frame_seconds)
        return predictions, Reference.of_clips(self.clips.listed, durations)

    def task_scores(self) -> dict[str, float]:
        """Return each counted task's F1: on frames if it has targets for them, and otherwise on clips."""
        scores: dict[str, float] = {}
        batches = [batch.counts for batch in self._batches.values() if batch.counts]
        for task in self.counted:
            totals = (reduce(add, counts) for counts in zip(*(batch[task] for batch in batches), strict=True))
            if counts := next((total for total in totals if total.present), None):
                scores |= {f"{task}_f1": counts.f1, f"{task}_f1_macro": counts.macro_f1}
        return scores


def _counts(task: TaskSpec, found: Outputs, targets: Targets, audible: Tensor) -> tuple[Counts, Counts]:
    def marked(values: Tensor) -> Tensor:
        values = values.cpu()
        if task.is_exclusive:
            return torch.arange(len(task.classes)) == values.argmax(-1, keepdim=True)
        return values > THRESHOLD

    def counted(scores: Tensor, wanted: Tensor, known: Tensor) -> Counts:
        detected, present = ((marked(values) & known).flatten(0, -2).numpy() for values in (scores, wanted))
        return Counts.of(detected, present, task.classes)

    on_clips = counted(found.clip, targets.clip, targets.clip_known.cpu())
    if found.frames is None:
        return Counts(), on_clips
    return counted(found.frames, targets.frames, targets.frames_known.cpu() & audible[..., None]), on_clips
