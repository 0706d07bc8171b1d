"""`make bench`: every speed figure in the docs, each beside its baseline. Run it on an idle machine."""

import argparse
import sys
import tempfile
from pathlib import Path

import torch

from benchmarks.additions import additions
from benchmarks.detection import detection
from benchmarks.floor import flops_a_second
from benchmarks.measure import DEVICE
from benchmarks.overheads import corpora, overheads
from benchmarks.scoring import scoring
from benchmarks.training import training
from mtl_sed.nn.precision import has_bfloat16
from mtl_sed.workflows.console import format_table

BENCHMARKS = {function.__name__: function for function in (training, detection, scoring, overheads, corpora, additions)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=BENCHMARKS, default=list(BENCHMARKS))
    rows = []
    for name in parser.parse_args().only:
        with tempfile.TemporaryDirectory() as scratch:
            for row in BENCHMARKS[name](Path(scratch)):
                print(*row.cells(), sep="  ", file=sys.stderr)
                rows.append(row.cells())
    hardware = torch.cuda.get_device_name() if DEVICE == "cuda" else f"{torch.get_num_threads()} CPU threads"
    precision = "bfloat16" if has_bfloat16(DEVICE) else "float32"
    print(f"{hardware}, {precision} at {flops_a_second() / 1e9:,.0f} GFLOP/s, torch {torch.__version__}\n")
    print(format_table(["measure", "unit", "mtl-sed", "baseline", "ratio", "floor", "peak host GB"], rows))


if __name__ == "__main__":
    main()
