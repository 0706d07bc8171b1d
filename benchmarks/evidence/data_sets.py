"""Each data set's overrides, with all of its labels or with a tenth of them."""

import csv
import math
import random
from pathlib import Path

from mtl_sed.io.files import write_text

COLLARS = {
    "finch": 0.01,
    "cattle": 0.2,
    "coughs": 0.05,
    "birds": 0.05,
    "lungs": 0.2,
    "mixed_desed": 0.2,
    "mixed_tut": 0.2,
}
MIXED = {"mixed_desed": ("dataset=desed", "quotas.unlabelled=0"), "mixed_tut": ("dataset=tut", "dataset.fold=1")}
TABLES = ("events", "split", "recordings", "scenes")


def overrides_of(name: str, folder: Path, labels: str, out: Path) -> list[str]:
    """The tables for a tenth of the labels are written under `out`."""
    scoring = ["selection.metric=event_f1", f"+selection.collar={COLLARS[name]}"]
    if name in MIXED:
        return [*MIXED[name], f"dataset.root='{folder}'", *scoring]
    tables = {table: path for table in TABLES if (path := folder / f"{table}.tsv").exists()}
    if labels == "tenth":
        tables = _thinned(tables, out / "labels" / name)
    given = [f"dataset.{table}='{path}'" for table, path in tables.items()]
    return ["dataset=custom", f"dataset.root='{folder / 'audio'}'", *given, *scoring]


def _thinned(tables: dict[str, Path], folder: Path) -> dict[str, Path]:
    """Copies that keep a tenth of the training recordings, the same ones each time, and all held-out ones."""
    rows = {table: list(csv.reader(path.read_text().splitlines(), delimiter="\t")) for table, path in tables.items()}
    recordings = dict(rows.get("recordings", ()))
    training = {file: recordings.get(file, file) for file, side in rows["split"] if side == "train"}
    names = sorted(set(training.values()))
    kept = set(random.Random(0).sample(names, math.ceil(len(names) / 10)))
    dropped = {file for file, recording in training.items() if recording not in kept}
    for table, lines in rows.items():
        write_text(folder / f"{table}.tsv", "".join("\t".join(line) + "\n" for line in lines if line[0] not in dropped))
    return {table: folder / f"{table}.tsv" for table in tables}
