"""Time an experiment's textbook training step, and print each step's seconds as JSON.

A step is the networks, the loss, Adam and the teacher's update, in float32. `fdy_mtl` also reads WAV files, with six
workers beside a GPU, and takes their mels. The others' input is already on the device. Nothing is augmented,
which favours this baseline.
"""

import copy
import json
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import cache, partial

import numpy as np
import soundfile
import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.utils.data import DataLoader, IterableDataset

from benchmarks.measure import DEVICE
from benchmarks.textbook import MelSpectrogram, Textbook, task_loss
from benchmarks.textbook_others import EventsAndScenes, Tagger

CLASSES = {"events": 6, "acc": 3}  # as in the built-in corpus
WEIGHTS = {"events": 0.8, "acc": 0.2}
Setup = tuple[nn.Module, nn.Module | None, Callable[[], Tensor]]  # student, teacher, loss
GPU_WORKERS = 6


class WavFiles(IterableDataset):
    """One clip of noise, decoded again and again."""

    def __init__(self) -> None:
        self.file = tempfile.NamedTemporaryFile(suffix=".wav")  # noqa: SIM115
        soundfile.write(self.file.name, np.random.default_rng(0).normal(0, 0.1, 160_000), 16000)

    def __iter__(self) -> Iterator[np.ndarray]:
        while True:
            yield soundfile.read(self.file.name, dtype="float32")[0]


def fdy_mtl(batch: int) -> Setup:
    student = Textbook(CLASSES)
    teacher = copy.deepcopy(student).requires_grad_(False)
    mel = MelSpectrogram()
    workers = GPU_WORKERS if DEVICE == "cuda" else 0
    loader = DataLoader(WavFiles(), batch, num_workers=workers, pin_memory=bool(workers))
    batches = cache(partial(iter, loader))  # started at the first step, outside the block that sets the device
    strong = {task: torch.rand(batch // 4, 156, count).round() for task, count in CLASSES.items()}

    def loss() -> Tensor:
        audio = next(batches()).to(DEVICE, non_blocking=True)
        features = ((20 * mel(audio).log10()).clamp(-50, 80) - 20) / 10
        taught, outputs = teacher(features), student(features)
        return sum(
            weight * task_loss(outputs[task], taught[task], strong[task], strong[task][:, 0], 2)
            for task, weight in WEIGHTS.items()
        )

    return student, teacher, loss


def tagger(batch: int) -> Setup:
    student, labelled = Tagger(CLASSES["events"]), batch // 2
    teacher = copy.deepcopy(student).requires_grad_(False)
    features, tags = torch.randn(batch, 64, 1001), torch.rand(labelled, CLASSES["events"]).round()

    def mixed(values: Tensor) -> Tensor:
        return values[labelled:].lerp(values[labelled:].roll(1, 0), 0.5)

    def loss() -> Tensor:
        taught, outputs = teacher(features), student(features)
        consistency = functional.mse_loss(outputs, taught) + functional.mse_loss(
            student(mixed(features)), mixed(taught)
        )
        return functional.binary_cross_entropy(outputs[:labelled], tags) + 2 * consistency

    return student, teacher, loss


def tut_mtl(batch: int) -> Setup:
    student, features = EventsAndScenes(CLASSES["events"], 3), torch.randn(batch, 64, 501)
    events, scenes = torch.rand(batch, 501, CLASSES["events"]).round(), torch.randint(3, [batch])

    def loss() -> Tensor:
        frames, scene = student(features)
        return functional.binary_cross_entropy_with_logits(frames, events) + 0.01 * functional.cross_entropy(
            scene, scenes
        )

    return student, None, loss


def step_seconds(experiment: str, batch: int, steps: int) -> list[float]:
    with torch.device(DEVICE):
        student, teacher, loss_of_batch = {f.__name__: f for f in (fdy_mtl, tagger, tut_mtl)}[experiment](batch)
    optimizer = torch.optim.Adam(student.parameters(), 1e-3)
    seconds = []
    for _ in range(steps):
        start = time.perf_counter()
        loss = loss_of_batch()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        for average, parameter in zip(teacher.parameters(), student.parameters(), strict=True) if teacher else ():
            average.mul_(0.999).add_(parameter.detach(), alpha=0.001)
        loss.item()  # waits for a GPU
        seconds.append(time.perf_counter() - start)
    return seconds


if __name__ == "__main__":
    print(json.dumps(step_seconds(sys.argv[1], int(sys.argv[2]), int(sys.argv[3]))))
