"""Training steps inside `train.py`, with everything counted, beside their textbook forms."""

import json
import statistics
from collections.abc import Iterator
from pathlib import Path

from benchmarks.floor import forward_seconds
from benchmarks.measure import DEVICE, REHEARSAL, Row, run_python
from mtl_sed import Detector
from mtl_sed.core.tasks import built_in_specs
from mtl_sed.nn.network import Network
from mtl_sed.reporting.curves import read_curves

# Experiment, batch size, and steps on a CPU, of which the first is warm-up.
CASES = [("fdy_mtl", 12, 6), ("fdy_mtl", 48, 4), ("tut_mtl", 8, 8), ("tut_mtl", 64, 4), ("tagger", 4, 3)]
MAIN_CASE = CASES[1]
if DEVICE == "cuda":  # only the papers' batches
    CASES = [MAIN_CASE, CASES[3], ("tagger", 48, 0)]
if REHEARSAL:
    CASES = [MAIN_CASE := ("fdy_mtl", 4, 2), ("tut_mtl", 4, 2), ("tagger", 4, 2)]
GPU_STEPS = 40
STEPS_A_READING = 1 if DEVICE == "cpu" else 10
FORWARD_PASSES = {"fdy_mtl": 4, "tut_mtl": 3, "tagger": 5.5}  # a backward pass counts as two
CLIPS = {"weak": 48, "unlabelled": 96} if DEVICE == "cpu" else {"strong": 640, "weak": 120, "unlabelled": 240}
CORPUS = ["dataset=synthetic", *(f"dataset.{kind}_clips={count}" for kind, count in CLIPS.items())]
CORPUS += ["dataset.validation_clips=4", "dataset.test_clips=4"]


def training(scratch: Path) -> Iterator[Row]:
    return _steps(CASES, scratch)


def step(scratch: Path) -> Iterator[Row]:
    """Only the case of `training` that matters most: `fdy_mtl` at the paper's batch size."""
    return _steps([MAIN_CASE], scratch)


def other_steps(scratch: Path) -> Iterator[Row]:
    return _steps([case for case in CASES if case != MAIN_CASE], scratch)


def _steps(cases: list[tuple[str, int, int]], scratch: Path) -> Iterator[Row]:
    for experiment, batch, cpu_steps in cases:
        steps, run = cpu_steps if DEVICE == "cpu" else GPU_STEPS, scratch / f"{experiment}{batch}"
        quotas = (batch, 0, 0) if experiment == "tut_mtl" else (batch // 4, batch // 4, batch // 2)
        ours = run_python(
            *["train.py", f"experiment={experiment}", "pretrained=null", *CORPUS, f"run_dir={run}"],
            *(f"quotas.{kind}={quota}" for kind, quota in zip(("strong", "weak", "unlabelled"), quotas, strict=True)),
            *[f"cache_dir={scratch}", f"trainer.max_steps={steps}", "trainer.check_val_every_n_epoch=99"],
            *[f"trainer.log_every_n_steps={STEPS_A_READING}", "trainer.compile=true"],
        )
        theirs = run_python("-m", "benchmarks.textbook_training", experiment, batch, steps)
        readings = list(read_curves(run / "logs")["train/step_seconds"].values()), json.loads(theirs.last_line)
        milliseconds = [1000 * statistics.median(seconds[1:]) / batch for seconds in readings]
        network = Detector.load(run).network  # which has lost its ACC branch
        acc = {"acc": ("a", "b", "c")} if experiment == "fdy_mtl" else {}
        whole = Network(network.settings, network.tasks | built_in_specs(acc))
        floor = 1000 * FORWARD_PASSES[experiment] * forward_seconds(whole)
        memory = ours.gigabytes, theirs.gigabytes
        unit, clips = ("ms a clip", 1) if DEVICE == "cpu" else ("ms a step", batch)
        yield Row(f"{experiment} step, batch {batch}", unit, *(clips * each for each in (*milliseconds, floor)), memory)
