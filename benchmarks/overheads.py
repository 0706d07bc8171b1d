"""All that is not a training step: the cache, starting up, validation, and a sweep's jobs."""

import statistics
import subprocess
import sys
import time
from collections.abc import Iterator
from functools import partial
from itertools import cycle, pairwise
from pathlib import Path

import numpy as np
import soundfile
import torch
from omegaconf import OmegaConf

from benchmarks.detection import write_audio
from benchmarks.measure import DEVICE, PROJECT, Row, median_seconds, run_cli
from benchmarks.training import GPU_STEPS, STEPS_A_READING
from mtl_sed.core.features import FeatureSettings
from mtl_sed.core.labels import Clip
from mtl_sed.data.cache import cached_mels
from mtl_sed.datasets.desed import CLASSES, PARTS
from mtl_sed.io.tables import write_table
from mtl_sed.reporting.curves import read_curves

ONE_SMALL_STEP = ["trainer.max_steps=1", "quotas.strong=1", "quotas.weak=1", "quotas.unlabelled=1"]
CHECKPOINT = "checkpoints/last.ckpt"
# As in DESED.
CLIPS = {"synthetic": 10000, "strong_real": 3470, "weak": 1578, "unlabelled": 14412}
CLIPS |= {"synthetic_validation": 2500, "validation": 1168}


def overheads(scratch: Path) -> Iterator[Row]:
    yield Row("mtl-sed --help", "s", median_seconds(partial(run_cli, "--help"), 5))
    yield _cache(scratch)
    yield from _sweep(scratch)


def corpora(scratch: Path) -> Iterator[Row]:
    """`fdy_mtl` on a tenth of DESED's number of clips, and on all of it. The cache takes 5 GB."""
    for share in (0.1, 1):
        root, run = write_desed(scratch / f"desed{share}", share), scratch / f"run{share}"
        clips = f"{round(share * sum(CLIPS.values()), -2):,.0f} clips"
        command = ["train.py", "experiment=fdy_mtl", f"dataset.root={root}", f"cache_dir={scratch}"]
        _, warm = (seconds_to_checkpoint(command, Path(f"{run}_{cache}")) for cache in ("cold", "warm"))
        yield Row(f"start to the end of a first step, {clips}", "s", warm)
    steps = 4 if DEVICE == "cpu" else GPU_STEPS
    limits = [f"trainer.max_steps={steps}", f"trainer.log_every_n_steps={STEPS_A_READING}"]
    finished = run_cli("train", *command[1:], f"run_dir={run}", *limits)
    curves = read_curves(run / "logs")
    step = statistics.median([*curves["train/step_seconds"].values()][1:])
    validating = curves["validation/seconds"][steps]
    yield Row(f"fdy_mtl step, batch 48, {clips}", "ms a clip", 1000 * step / 48, gigabytes=(finished.gigabytes,))
    training, rest = 200 * 118 * step, finished.seconds - steps * step + 199 * validating
    yield Row("200 epochs on them, projected", "minutes", (training + rest) / 60)
    yield Row("the share of that outside the steps", "%", 100 * rest / (training + rest))


def _cache(scratch: Path) -> Row:
    features = OmegaConf.to_container(OmegaConf.load(PROJECT / "conf/model/fdy_crnn.yaml").features)
    noise = np.random.default_rng(0).uniform(-0.5, 0.5, (441_000, 2))
    clips = [Clip(str(index), scratch / f"{index}.wav", str(index)) for index in range(600)]
    for clip in clips:
        soundfile.write(clip.audio, noise, 44100)
    seconds = median_seconds(partial(cached_mels, clips, FeatureSettings.parse(features), scratch, "noise"), 1)
    return Row("cache, 44.1 kHz stereo", "x real time a core", 10 * len(clips) / seconds / torch.get_num_threads())


def _sweep(scratch: Path) -> Iterator[Row]:
    """From one job's scores to the next one's checkpoint after a step."""
    command = ["train", "-m", "experiment=fdy_mtl", "model=small", *ONE_SMALL_STEP, f"sweep_dir={scratch}/sweep"]
    command += [f"dataset.root={write_desed(scratch / 'desed', 0.1)}", f"cache_dir={scratch}"]
    run_cli(*command, "seed=1,2,3,4,5")
    jobs = pairwise(sorted(scratch.glob("sweep/fdy_mtl*")))
    gaps = [(job / CHECKPOINT).stat().st_mtime - (last / "metrics.json").stat().st_mtime for last, job in jobs]
    yield Row("from a sweep's job to the next one's first step, 3,300 clips", "s", statistics.median(gaps))


def seconds_to_checkpoint(command: list[str], run: Path) -> float:
    start, arguments = time.perf_counter(), [sys.executable, *command, *ONE_SMALL_STEP, f"run_dir={run}"]
    with subprocess.Popen(arguments, cwd=PROJECT, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        while not (run / CHECKPOINT).exists():
            if process.poll() is not None:
                sys.exit(f"this failed: {arguments}")
            time.sleep(0.02)
        seconds = time.perf_counter() - start
        process.kill()
    return seconds


def write_desed(root: Path, share: float) -> Path:
    """Every clip is a link to one of a hundred noises, and has three events."""
    root.mkdir()
    noises = sorted(write_audio(root / "noise", 100, 1).iterdir())
    for number, (name, count) in enumerate(CLIPS.items()):
        part, files = PARTS[name], [f"Y{number}{index:010}_0.000_10.000.wav" for index in range(round(share * count))]
        events = [(file, 3 * n, 3 * n + 2, CLASSES[(i + n) % 10]) for i, file in enumerate(files) for n in range(3)]
        header, rows = {
            "strong": (["filename", "onset", "offset", "event_label"], events),
            "weak": (["filename", "event_labels"], [(event[0], event[3]) for event in events[::3]]),
            "unlabelled": (["filename"], [[file] for file in files]),
        }[part.kind]
        write_table(root / "metadata" / part.table, header, rows)
        (root / "audio" / part.folder).mkdir(parents=True)
        for file, noise in zip(files, cycle(noises)):
            (root / "audio" / part.folder / file).symlink_to(noise)
    return root
