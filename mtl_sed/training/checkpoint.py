"""Checkpoints in Lightning's layout: reading them safely, writing them whole, and migrating older ones."""

import pickle
import zipfile
from pathlib import Path
from typing import Any, BinaryIO

import pytorch_lightning
import torch
from pytorch_lightning.plugins import CheckpointIO

from mtl_sed.core.errors import UserError, require_format
from mtl_sed.distributed import ranks
from mtl_sed.io.files import replacing

FORMAT_VERSION = 3


def read_checkpoint(path: Path) -> dict[str, Any]:
    """Read and migrate a checkpoint. It is loaded as plain data, so no code in it is run."""
    try:
        with zipfile.ZipFile(path) as archive:  # torch.load does not look at the checksums that the file has
            if archive.testzip():
                raise zipfile.BadZipFile
        stored = torch.load(path, "cpu", weights_only=True)
    except (RuntimeError, EOFError, ValueError, pickle.UnpicklingError, zipfile.BadZipFile):
        remedy = "Restore it from a copy, or move the run's folder away to train from the start"
        raise UserError(f"{path} is damaged. {remedy}") from None
    migrate(stored, path)
    return stored


def migrate(stored: dict[str, Any], source: object) -> None:
    """Upgrade a checkpoint in place. Formats 1 and 2 lack settings and loop state, which callers reconstruct."""
    version = stored.get("format_version") if isinstance(stored, dict) else None
    if version == 1:
        timer, selection = stored["callbacks"].get("Timer"), stored["callbacks"]["Selection"]
        step, seconds = stored["global_step"], timer["time_elapsed"]["train"] if timer else 0.0
        optimizer = stored["optimizer_states"][0]
    elif version == 2:
        step, seconds, optimizer, selection = (stored[key] for key in ("step", "seconds", "optimizer", "selection"))
    else:
        return require_format(version, FORMAT_VERSION, source)
    state_dict = stored["state_dict"]
    stored.clear()
    stored |= {
        "format_version": FORMAT_VERSION,
        "pytorch-lightning_version": pytorch_lightning.__version__,
        "global_step": step,
        "state_dict": state_dict,
        "optimizer_states": [optimizer],
        "lr_schedulers": [],
        "callbacks": {"Timer": {"time_elapsed": {"train": seconds}}},
        "counts": {"steps": step, "batches": step},
        "selection": selection,
    }


def _save(checkpoint: dict[str, Any], file: BinaryIO) -> None:
    try:
        torch.save(checkpoint, file)
    except RuntimeError as error:  # torch.save wraps a failed write, as on a full disk, in this error.
        raise (error.__context__ if isinstance(error.__context__, OSError) else error) from None


class WholeCheckpoints(CheckpointIO):
    """Writes and reads checkpoints strictly. Lightning's own class ignores a PermissionError and damaged files."""

    _failure: OSError | None = None

    def save_checkpoint(self, checkpoint: dict[str, Any], path: Any, storage_options: Any = None) -> None:
        """Save, and keep any failure for `require_saved` to raise, since only the first rank runs this."""
        try:
            with replacing(Path(path)) as draft, draft.open("wb") as file:
                _save(checkpoint, file)
        except OSError as error:
            self._failure = error

    def require_saved(self) -> None:
        """Raise the error of a failed save on all ranks. Every rank must call this."""
        if failure := ranks.on_first(lambda: self._failure):
            raise failure

    def load_checkpoint(self, path: Any, map_location: Any = None, weights_only: bool | None = None) -> dict[str, Any]:
        return read_checkpoint(Path(path))

    def remove_checkpoint(self, path: Any) -> None:
        Path(path).unlink(missing_ok=True)
