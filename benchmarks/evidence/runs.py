"""Training the runs that the questions need, one on each core."""

import os
from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path
from typing import NamedTuple

from benchmarks.evidence.data_sets import overrides_of
from benchmarks.evidence.questions import SYSTEMS, Question

COMMON = (
    "experiment=recommended",
    "trainer.enable_progress_bar=false",
    # These filters are tuned only for PSDS. Event F1 does not use them.
    "post_processing.method=median",
    "post_processing.search_up_to=null",
)


class Setting(NamedTuple):
    data_set: str
    labels: str
    system: str

    def folder(self, out: Path) -> Path:
        return out.joinpath("runs", *self)


def sides_of(question: Question, data_set: str) -> tuple[Setting, Setting]:
    return Setting(data_set, question.labels, question.system), Setting(data_set, question.labels, question.baseline)


def train_all(questions: Iterable[Question], data: Mapping[str, Path], out: Path, seeds: int, steps: int) -> None:
    """Seed by seed, so that an interrupted command leaves whole comparisons."""
    asked = ((question, name) for question in questions for name in question.data_sets if name in data)
    settings = dict.fromkeys(setting for pair in asked for setting in sides_of(*pair))
    overrides = {
        setting: [
            *COMMON,
            *overrides_of(setting.data_set, data[setting.data_set], setting.labels, out),
            *SYSTEMS[setting.system],
            f"trainer.max_steps={steps}",
        ]
        for setting in settings
    }
    os.environ["OMP_NUM_THREADS"] = "1"
    with ProcessPoolExecutor() as pool:
        jobs = {
            folder: pool.submit(_train, [*words, f"seed={seed}"], folder)
            for seed in range(1, seeds + 1)
            for setting, words in overrides.items()
            if not ((folder := setting.folder(out) / f"seed{seed}") / "metrics.json").exists()
        }
        for done, (folder, job) in enumerate(jobs.items(), 1):
            print(f"{done} of {len(jobs)}: {folder} {job.exception() or 'has finished'}", flush=True)
    if failed := sum(bool(job.exception()) for job in jobs.values()):
        raise SystemExit(f"{failed} runs failed. The same command tries them again.")


def _train(overrides: Sequence[str], folder: Path) -> None:
    from mtl_sed import load_config, train  # PyTorch must be imported after the number of threads is set.

    folder.parent.mkdir(parents=True, exist_ok=True)
    with folder.with_suffix(".log").open("a", buffering=1) as log, redirect_stdout(log), redirect_stderr(log):
        train(load_config(*overrides, f"run_dir='{folder}'"))
