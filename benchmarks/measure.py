"""What the benchmarks share: their rows, their clocks and the floor."""

import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import torch

PROJECT = Path(__file__).parents[1]
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
REHEARSAL = os.environ.get("REHEARSE") == "1"  # Sizes are then tiny, and the figures mean nothing.
REPORTING_PEAK = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True)
print("peak", resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


class Row(NamedTuple):
    measure: str
    unit: str
    ours: float
    baseline: float | None = None
    floor: float | None = None
    gigabytes: tuple[float, ...] = ()  # peak resident memory: ours, and the baseline's

    def cells(self) -> list[str]:
        ratio = self.baseline and self.baseline / self.ours
        values = self.ours, self.baseline, ratio, self.floor
        numbers = ("" if value is None else f"{value:,.0f}" if value >= 100 else f"{value:.3g}" for value in values)
        return [self.measure, self.unit, *numbers, " / ".join(f"{size:.1f}" for size in self.gigabytes)]


class Finished(NamedTuple):
    output: str
    seconds: float
    gigabytes: float

    @property
    def last_line(self) -> str:
        return self.output.splitlines()[-1]


def run_python(*arguments: object) -> Finished:
    """Started from a small process, since Linux counts the memory of a child's parent into its peak."""
    command = [sys.executable, "-c", REPORTING_PEAK, sys.executable, *map(str, arguments)]
    start = time.perf_counter()
    process = subprocess.run(command, cwd=PROJECT, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    seconds = time.perf_counter() - start
    if process.returncode:
        sys.exit(process.stdout)
    output, _, kilobytes = process.stdout.rpartition("peak ")
    return Finished(output, seconds, int(kilobytes) / 1e6)


def run_cli(*arguments: object) -> Finished:
    return run_python("-c", "from mtl_sed.commands.cli import main; main()", *arguments)


def median_seconds(function: Callable[[], object], repeats: int) -> float:
    seconds = []
    for _ in range(repeats):
        start = time.perf_counter()
        function()
        seconds.append(time.perf_counter() - start)
    return statistics.median(seconds)
