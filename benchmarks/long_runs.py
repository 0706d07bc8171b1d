"""The paper's whole schedule at DESED's size, alone and as a sweep on one GPU, projected from shortened runs."""

import os
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path

from benchmarks.measure import PROJECT, REHEARSAL, Row
from benchmarks.overheads import seconds_to_checkpoint, write_desed

PAPERS_EPOCHS, SWEEP_RUNS, JOBS_PER_GPU = 200, 15, 3
EPOCHS = int(os.environ.get("EPOCHS", 3 if REHEARSAL else 10))
SMALL = ["model=small", "quotas.strong=2", "quotas.weak=12", "quotas.unlabelled=1"] if REHEARSAL else []


def long_runs(scratch: Path) -> Iterator[Row]:
    """The caches of mels and of compiled kernels are warm."""
    command = ["train.py", "experiment=fdy_mtl", f"dataset.root={write_desed(scratch / 'desed', 1)}"]
    command += [f"cache_dir={scratch}", "trainer.compile=true", *SMALL]
    seconds_to_checkpoint(command, scratch / "warming")

    epoch, rest = _timed([*command, f"run_dir={scratch}/run"], EPOCHS, 1)
    yield Row("an epoch of 118 steps, with validation", "s", epoch)
    yield Row("all else in a run: starting, tuning and scoring", "s", rest)
    yield Row(f"{PAPERS_EPOCHS} epochs, from {EPOCHS}", "minutes", (PAPERS_EPOCHS * epoch + rest) / 60)

    seeds = ",".join(map(str, range(JOBS_PER_GPU)))
    sweep = ["-m", "hydra/launcher=gpus", f"jobs_per_gpu={JOBS_PER_GPU}", f"seed={seeds}", f"sweep_dir={scratch}/sweep"]
    epoch, rest = _timed([*command, *sweep], min(EPOCHS, 8), JOBS_PER_GPU)
    yield Row(f"an epoch, with {JOBS_PER_GPU} jobs on the card", "s of the card", epoch)
    minutes = SWEEP_RUNS * (PAPERS_EPOCHS * epoch + rest / JOBS_PER_GPU) / 60
    yield Row(f"{SWEEP_RUNS} such runs as a sweep", "minutes", minutes)


def _timed(command: list[str], epochs: int, jobs: int) -> tuple[float, float]:
    """The seconds from one validation to the next while all jobs train, and the seconds that those leave over."""
    arguments = [sys.executable, *command, f"trainer.max_epochs={epochs}"]
    start, output = time.perf_counter(), []
    with subprocess.Popen(arguments, cwd=PROJECT, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as job:
        output += [(time.perf_counter(), line) for line in job.stdout]
    if job.returncode:
        sys.exit("".join(line for _, line in output))
    seconds = time.perf_counter() - start
    # The first round compiles and loads, and in a sweep's last one some jobs have ended.
    validations = [at for at, line in output if ", validation psds1" in line][jobs - 1 :]
    steady = validations[:-jobs] if jobs > 1 else validations
    epoch = (steady[-1] - steady[0]) / (len(steady) - 1)
    return epoch, seconds - jobs * epochs * epoch
