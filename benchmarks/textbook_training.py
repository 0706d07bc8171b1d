"""Time the textbook training step, and print each step's seconds as JSON.

A step is the mel transform, both networks, the loss, Adam and the teacher's update, in float32. The audio is already
on the device and is not augmented, which favours this baseline.
"""

import copy
import json
import sys
import time

import torch
import torchaudio

from benchmarks.textbook import Textbook, task_loss

CLASSES = {"events": 6, "acc": 3}  # as in the built-in corpus
WEIGHTS = {"events": 0.8, "acc": 0.2}


def step_seconds(batch: int, steps: int) -> list[float]:
    device = "cuda" if torch.cuda.is_available() else "cpu"
    student = Textbook(CLASSES).to(device)
    teacher = copy.deepcopy(student).requires_grad_(False)
    optimizer = torch.optim.Adam(student.parameters(), 1e-3)
    mel = torchaudio.transforms.MelSpectrogram(16000, 2048, hop_length=256, window_fn=torch.hamming_window, power=1)
    mel = mel.to(device)
    audio = 0.1 * torch.randn(batch, 160_000, device=device)
    strong = {task: torch.rand(batch // 4, 156, count, device=device).round() for task, count in CLASSES.items()}
    seconds = []
    for _ in range(steps):
        start = time.perf_counter()
        levels = (20 * mel(audio).log10()).clamp(-50, 80)
        features = (levels - 20) / 10
        with torch.no_grad():
            taught = teacher(features)
        outputs = student(features)
        loss = sum(
            weight * task_loss(outputs[task], taught[task], strong[task], strong[task][:, 0], 2)
            for task, weight in WEIGHTS.items()
        )
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        for average, parameter in zip(teacher.parameters(), student.parameters(), strict=True):
            average.mul_(0.999).add_(parameter.detach(), alpha=0.001)
        loss.item()  # waits for a GPU
        seconds.append(time.perf_counter() - start)
    return seconds


if __name__ == "__main__":
    print(json.dumps(step_seconds(int(sys.argv[1]), int(sys.argv[2]))))
