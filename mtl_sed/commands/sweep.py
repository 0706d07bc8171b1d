"""A sweep's job names, and the notes in which its jobs leave their outcomes for the process that started them."""

import json
import os
import re
import shutil
import uuid
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from mtl_sed.distributed.children import Outcome
from mtl_sed.io.files import read_json, write_json, write_text
from mtl_sed.runs.naming import digest, run_name, safe_name

VARIABLE = "MTL_SED_SWEEP"  # the environment is the one thing that every launcher passes on to its jobs
ALWAYS_NAMED = ("experiment", "alpha", "seed", "dataset.fold")
LONG_NUMBER = re.compile(r"\d+\.\d{9,}(e[-+]\d+)?")  # as a search draws them


@dataclass(frozen=True)
class Sweep:
    folder: Path
    swept: Collection[str]  # the keys that have several values
    launch: str  # an id that separates this launch's notes from others in the same folder

    @classmethod
    def begin(cls, folder: Path, swept: Collection[str]) -> None:
        os.environ[VARIABLE] = json.dumps([str(folder.absolute()), sorted(swept), uuid.uuid4().hex])

    @classmethod
    def current(cls) -> "Sweep | None":
        if VARIABLE not in os.environ:
            return None
        folder, swept, launch = json.loads(os.environ[VARIABLE])
        return cls(Path(folder), swept, launch)

    def job_name(self, config: Mapping[str, Any], overrides: Mapping[str, str]) -> str:
        parts = [run_name(config), *([f"fold{safe_name(fold)}"] if (fold := config["dataset"].get("fold")) else [])]
        for key in self.swept:
            if key not in ALWAYS_NAMED:
                value = safe_name(overrides[key])
                parts.append(safe_name(key.rpartition(".")[2]) + ("" if value[:1].isdigit() else "-") + value)
        name = "_".join(parts)
        rounded = LONG_NUMBER.sub(lambda number: f"{float(number[0]):.3g}", name)
        return name if rounded == name else f"{rounded}_{digest(name)}"

    def error_file(self, name: str) -> Path:
        return self.folder / "errors" / f"{name}.txt"

    def note(self, number: int, name: str, outcome: Outcome | None) -> None:
        """Record a job's outcome, or with None, that the job has started."""
        if outcome and outcome.status == "failed":
            write_text(self.error_file(name), outcome.traceback or f"{outcome.error}\n")
        elif outcome:
            self.error_file(name).unlink(missing_ok=True)
        status, folder = (outcome.status, outcome.folder) if outcome else ("unfinished", None)
        note = {"name": name, "status": status, "folder": folder and str(folder)}
        write_json(self._notes / f"{number}.json", note | {"score": outcome.score if outcome and folder else None})

    def end(self) -> list[dict[str, Any]]:
        """End the sweep, and return its notes in the order of the jobs."""
        del os.environ[VARIABLE]
        notes = [read_json(path) for path in sorted(self._notes.glob("[0-9]*.json"), key=lambda path: int(path.stem))]
        shutil.rmtree(self._notes, ignore_errors=True)
        return notes

    @property
    def _notes(self) -> Path:
        return self.folder / f".launch-{self.launch}"
