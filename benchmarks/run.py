"""`make bench`: every speed figure in the docs, each beside its baseline. Run it on an idle machine."""

import argparse
import csv
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import soundfile
import torch
from omegaconf import OmegaConf

from benchmarks.cases import plausible_system, sed_scores_eval_inputs, sed_scores_eval_psds
from mtl_sed.data.cache import cached_mels
from mtl_sed.features import FeatureSettings
from mtl_sed.labels import Clip
from mtl_sed.nn.precision import has_bfloat16
from mtl_sed.scoring.predictions import Predictions
from mtl_sed.scoring.scorecard import Scorecard
from mtl_sed.scoring.tuning import TuningSettings
from mtl_sed.workflows.console import format_table

PROJECT = Path(__file__).parents[1]
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
Row = tuple[str, str, str, str]


def run_python(*arguments: object) -> tuple[str, float]:
    """A process's output, and its peak resident memory in GB."""
    with tempfile.TemporaryFile("w+") as output:
        process = subprocess.Popen([sys.executable, *map(str, arguments)], cwd=PROJECT, stdout=output, stderr=output)
        _, status, usage = os.wait4(process.pid, 0)
        output.seek(0)
        text = output.read()
    if status:
        sys.exit(text)
    return text, usage.ru_maxrss / 1e6


def median_seconds(function: Callable[[], object], repeats: int) -> float:
    seconds = []
    for _ in range(repeats):
        start = time.perf_counter()
        function()
        seconds.append(time.perf_counter() - start)
    return statistics.median(seconds)


def training(scratch: Path) -> Iterator[Row]:
    """`train.py` with everything in its step counted. The first step of each side is warm-up."""
    for batch, cpu_steps in ((12, 6), (48, 4)):
        steps, run = cpu_steps if DEVICE == "cpu" else 40, scratch / f"batch{batch}"
        _, our_memory = run_python(
            *["train.py", "experiment=fdy_mtl", "dataset=synthetic", f"run_dir={run}", f"cache_dir={scratch}"],
            *[f"quotas.strong={batch // 4}", f"quotas.weak={batch // 4}", f"quotas.unlabelled={batch // 2}"],
            *["dataset.weak_clips=48", "dataset.unlabelled_clips=96", "dataset.validation_clips=8"],
            *["dataset.test_clips=8", f"trainer.max_steps={steps}", "trainer.log_every_n_steps=1"],
        )
        with (run / "logs" / "version_0" / "metrics.csv").open() as log:
            our_steps = [float(row["step_seconds"]) for row in csv.DictReader(log) if row["step_seconds"]]
        output, their_memory = run_python("-m", "benchmarks.textbook_training", batch, steps)
        their_steps = json.loads(output.splitlines()[-1])
        ours, theirs = (1000 * statistics.median(seconds[1:]) / batch for seconds in (our_steps, their_steps))
        yield f"fdy_mtl step, batch {batch}", f"{ours:.1f} ms a clip", f"{theirs:.1f} ms a clip", f"{theirs / ours:.1f}"
        memory = f"{our_memory:.1f} GB", f"{their_memory:.1f} GB", f"{their_memory / our_memory:.1f}"
        yield f"peak host memory, batch {batch}", *memory


def scoring(scratch: Path) -> Iterator[Row]:
    """Both scenarios, from scores in memory, once our kernels are compiled."""
    for clips in (100, 1168):
        scores, reference = plausible_system(clips)
        score = partial(Scorecard(reference).add_exact_psds, scores)
        score()
        ours, baseline = median_seconds(score, 5), ("not installed", "")
        if find_spec("sed_scores_eval"):
            theirs = median_seconds(partial(sed_scores_eval_psds, *sed_scores_eval_inputs(scores, reference)), 3)
            baseline = (f"{theirs:.2f} s", f"{theirs / ours:.0f}")
        yield f"exact PSDS, {clips:,} clips", f"{ours:.3f} s", *baseline
    scores, reference = plausible_system(2500)
    tuning = TuningSettings(median_frames=7, search_up_to=51, silence_absent=True, threshold=0.5)
    predictions = Predictions(scores.clips, {"events": scores.classes}, {"events": np.ones((2500, 10))}, scores)
    search = partial(tuning.tuned, predictions, reference)
    yield "filter search, 2,500 clips", f"{median_seconds(search, 1):.1f} s", "", ""


def decoding(scratch: Path) -> Iterator[Row]:
    features = FeatureSettings.parse(
        OmegaConf.to_container(OmegaConf.load(PROJECT / "conf/model/fdy_crnn.yaml").features)
    )
    noise = np.random.default_rng(0).uniform(-0.5, 0.5, (441_000, 2))
    clips = [Clip(str(index), scratch / f"{index}.wav", str(index)) for index in range(300)]
    for clip in clips:
        soundfile.write(clip.audio, noise, 44100)
    seconds = median_seconds(partial(cached_mels, clips, features, scratch, "noise"), 1)
    yield (
        "cache, 44.1 kHz stereo",
        f"{10 * len(clips) / seconds / torch.get_num_threads():.0f}x real time a core",
        "",
        "",
    )


BENCHMARKS = {function.__name__: function for function in (training, scoring, decoding)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=BENCHMARKS, default=list(BENCHMARKS))
    rows: list[Row] = []
    for name in parser.parse_args().only:
        with tempfile.TemporaryDirectory() as scratch:
            for row in BENCHMARKS[name](Path(scratch)):
                print(*row, sep="  ", file=sys.stderr)
                rows.append(row)
    hardware = torch.cuda.get_device_name() if DEVICE == "cuda" else f"{torch.get_num_threads()} CPU threads"
    print(f"{hardware}, {'bfloat16' if has_bfloat16(DEVICE) else 'float32'}, torch {torch.__version__}\n")
    print(format_table(["measure", "mtl-sed", "baseline", "ratio"], rows))


if __name__ == "__main__":
    main()
