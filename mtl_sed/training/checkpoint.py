"""All that a run needs to go on. Batches, rates and random numbers follow from the seed and the step."""

import io
import pickle
import zipfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from mtl_sed.errors import UserError, require_format
from mtl_sed.files import replacing

FORMAT_VERSION = 2


@dataclass(frozen=True)
class Checkpoint:
    step: int
    seconds: float  # of training, over all starts
    state_dict: dict[str, Tensor]  # student and teacher
    optimizer: dict[str, Any]
    selection: dict[str, Any]  # with the best weights so far, so that the two never disagree

    def save(self, path: Path) -> None:
        content = io.BytesIO()  # writing to a file, torch.save hides a full disk behind a RuntimeError
        torch.save({"format_version": FORMAT_VERSION, **vars(self)}, content)
        with replacing(path) as draft:
            draft.write_bytes(content.getbuffer())

    @classmethod
    def load(cls, path: Path) -> "Checkpoint":
        try:
            with zipfile.ZipFile(path) as archive:  # torch.load does not look at the checksums that the file has
                if archive.testzip():
                    raise zipfile.BadZipFile
            stored = torch.load(path, "cpu", weights_only=True)
        except (RuntimeError, EOFError, ValueError, pickle.UnpicklingError, zipfile.BadZipFile):
            remedy = f"Restore it from a copy, or move {path.parents[1]} away to train from the start"
            raise UserError(f"{path} is damaged. {remedy}") from None
        if stored.get("format_version") == 1:
            stored = _from_version_1(stored)
        require_format(stored.pop("format_version", None), FORMAT_VERSION, path)
        return cls(**stored)


def _from_version_1(stored: dict[str, Any]) -> dict[str, Any]:
    """Version 1 is the layout of Lightning's Trainer."""
    timer = stored["callbacks"].get("Timer")
    return {
        "format_version": 2,
        "step": stored["global_step"],
        "seconds": timer["time_elapsed"]["train"] if timer else 0.0,
        "state_dict": stored["state_dict"],
        "optimizer": stored["optimizer_states"][0],
        "selection": stored["callbacks"]["Selection"],
    }
