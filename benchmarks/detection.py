"""Detection with the FDY-CRNN against the textbook forward pass, each in a process of its own.

The audio is 16 kHz mono WAV, so neither side resamples. The baseline runs at whichever batch size suits it best, and
does no overlapping, post-processing or output.
"""

import json
import sys
import time
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from statistics import median

import numpy as np
import soundfile
import torch
from omegaconf import OmegaConf

from benchmarks.measure import DEVICE, PROJECT, REHEARSAL, Row, median_seconds, run_cli, run_python
from benchmarks.textbook import MelSpectrogram, Textbook

RATE = 16000
CLIP_SAMPLES = 10 * RATE
CLASSES = tuple(f"class_{index}" for index in range(10))
CASES = {"one file of an hour": (1, 360), "1,000 files of 10 s": (1000, 1)}  # files, and clips in each
BATCH_SIZES = (1, 4, 12) if DEVICE == "cpu" else (12, 48, 96)
CALLS = 1 if DEVICE == "cpu" else 4  # A GPU loads its libraries in the first.
if REHEARSAL:
    CASES, BATCH_SIZES, CALLS = {"two files of 20 s": (2, 2)}, (1, 2), 2


def detection(scratch: Path) -> Iterator[Row]:
    """A command's time is its whole process's. Python's starts once the model is loaded."""
    from benchmarks.floor import forward_seconds  # here, so that the baseline's process does not pay for them
    from mtl_sed import Detector

    model = _save_model(scratch / "model")
    batch_size = run_python("-m", __spec__.name, "batch_size").last_line
    floor = 360 * forward_seconds(Detector.load(model).network)
    for case, (files, clips) in CASES.items():
        folder, hours = write_audio(scratch / f"{files}_files", files, clips), files * clips / 360
        theirs = run_python("-m", __spec__.name, "textbook", folder, batch_size)
        in_python = run_python("-m", __spec__.name, "ours", folder, model)
        command = run_cli("detect", model, folder, "--out", f"{folder}.tsv")
        (first, *later), (their_first, *their_later) = map(json.loads, (in_python.last_line, theirs.last_line))
        ways = [("command", command, command.seconds, theirs.seconds - sum(their_later))]
        ways += [("Python", in_python, first, their_first)]
        ways += [("Python, later calls", in_python, median(later), median(their_later))] if later else []
        for way, ours, *seconds in ways:
            memory = ours.gigabytes, theirs.gigabytes
            yield Row(f"detect {case}, {way}", "s an hour", *(total / hours for total in seconds), floor, memory)


def _save_model(folder: Path) -> Path:
    from mtl_sed import Detector
    from mtl_sed.core.tasks import built_in_specs
    from mtl_sed.nn.network import Network, NetworkSettings
    from mtl_sed.scoring.postprocessing import PostProcessing

    torch.manual_seed(0)
    config = OmegaConf.load(PROJECT / "conf/model/fdy_crnn.yaml")
    network = Network(
        NetworkSettings.parse(OmegaConf.to_container(config, resolve=True)), built_in_specs({"events": CLASSES})
    )
    post_processing = PostProcessing(median_frames=dict.fromkeys(CLASSES, 7), silence_absent=True, threshold=0.5)
    Detector(network, post_processing).save(folder)
    return folder


def write_audio(folder: Path, files: int, clips: int) -> Path:
    folder.mkdir()
    rng = np.random.default_rng(0)
    for index in range(files):
        with soundfile.SoundFile(folder / f"{index}.wav", "w", RATE, 1) as file:
            for _ in range(clips):
                file.write(rng.uniform(-0.5, 0.5, CLIP_SAMPLES) * rng.random(10).repeat(RATE) ** 3)
    return folder


def _our_seconds(folder: str, model: str) -> list[float]:
    from mtl_sed import Detector

    def detect() -> None:
        outcomes = dict(detector.detect_files(folder, progress=False))
        assert not any(isinstance(outcome, Exception) for outcome in outcomes.values())

    detector = Detector.load(model, DEVICE)
    return [median_seconds(detect, 1) for _ in range(CALLS)]


@torch.no_grad()
def _textbook_seconds(clips: Iterator[np.ndarray], batch_size: int) -> float:
    network = Textbook({"events": len(CLASSES)}).to(DEVICE).eval()
    mel = MelSpectrogram().to(DEVICE)
    start = time.perf_counter()
    while batch := list(islice(clips, batch_size)):
        levels = (20 * mel(torch.from_numpy(np.stack(batch)).to(DEVICE)).log10()).clamp(-50, 80)
        network((levels - 20) / 10)["events"][0].cpu()
    return time.perf_counter() - start


def _textbook_on_files(folder: str, batch_size: str) -> list[float]:
    def clips() -> Iterator[np.ndarray]:
        for path in Path(folder).iterdir():
            yield from soundfile.blocks(path, CLIP_SAMPLES, dtype="float32")

    return [_textbook_seconds(clips(), int(batch_size)) for _ in range(CALLS)]


def _best_batch_size() -> int:
    clips = np.random.default_rng(0).random((2 * max(BATCH_SIZES), CLIP_SAMPLES), np.float32)
    return min(BATCH_SIZES, key=lambda size: min(_textbook_seconds(iter(clips), size) for _ in range(2)))


if __name__ == "__main__":
    steps = {"ours": _our_seconds, "textbook": _textbook_on_files, "batch_size": _best_batch_size}
    print(steps[sys.argv[1]](*sys.argv[2:]))
