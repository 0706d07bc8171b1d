"""A run as it is handed to the processes that train it."""

from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Job:
    settings: dict[str, Any]  # resolved, and not yet checked
    number: int | None = None  # the job's number in its sweep
    shares_gpus: bool = False  # whether other jobs run at the same time

    @property
    def has_own_folder(self) -> bool:
        """Whether the user named the folder. If not, a neighbouring folder that holds the same run is reused."""
        return self.number is None and bool(self.settings["run_dir"])
