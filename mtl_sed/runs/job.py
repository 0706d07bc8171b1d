"""A run as it is handed to the processes that train it."""

from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Job:
    settings: dict[str, Any]  # resolved, and not yet checked
    number: int | None = None  # in its sweep
    shares_gpus: bool = False  # with jobs that run beside it

    @property
    def has_own_folder(self) -> bool:
        """One that the user named. Otherwise a neighbouring folder that holds the same run is used."""
        return self.number is None and bool(self.settings["run_dir"])
