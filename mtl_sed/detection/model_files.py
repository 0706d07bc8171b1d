"""The files of a stored model."""

from pathlib import Path

import safetensors
import safetensors.torch
import torch
from torch import nn

from mtl_sed.core.errors import UserError
from mtl_sed.io.digests import digest_of
from mtl_sed.io.files import read_json, replacing

FORMAT_VERSION = 5
DESCRIPTION_FILE = "detector.json"
WEIGHTS_FILE = "weights.safetensors"
ENCODER_FILE = "encoder.safetensors"
MODEL_FILES = (DESCRIPTION_FILE, WEIGHTS_FILE, ENCODER_FILE)


def model_folder(path: Path) -> Path:
    """Return the folder with the model's files, given a run folder or its `model/`."""
    for folder in (path, path / "model"):
        if (folder / DESCRIPTION_FILE).is_file():
            return folder
    hint = "; its training command resumes it" if (path / "run.json").exists() else ""
    raise UserError(f"{path} holds no trained model: there is no model/{DESCRIPTION_FILE}{hint}")


def is_ensemble(model: Path) -> bool:
    return isinstance(stored := read_json(model / DESCRIPTION_FILE), dict) and "members" in stored


def model_digest(path: Path) -> list[str]:
    """Return digests that identify a model wherever it is copied. From format 4, descriptions cover the weights."""
    folder = model_folder(path)
    descriptions = [folder / DESCRIPTION_FILE, *sorted(folder.glob(f"members/**/{DESCRIPTION_FILE}"))]
    older = [file for file in descriptions if not (is_ensemble(file.parent) or read_json(file).get("weights_digest"))]
    return [*map(digest_of, descriptions), *(digest_of(file.with_name(WEIGHTS_FILE)) for file in older)]


def require_single(path: Path) -> None:
    if is_ensemble(model_folder(path)):
        remedy = f"Name one of its members, or train one network on its scores with distil_from={path}"
        raise UserError(f"{path} is an ensemble, and this needs a single network. {remedy}")


def save_weights(layers: nn.Module, path: Path) -> str:
    """Save the layers' weights, and return the file's digest."""
    # Each tensor is copied, since the file format refuses tied weights.
    state = layers.state_dict()
    weights = {name: t.to("cpu", copy=True, memory_format=torch.contiguous_format) for name, t in state.items()}
    with replacing(path) as draft:
        draft.write_bytes(safetensors.torch.save(weights))
    return digest_of(path)


def load_weights(layers: nn.Module, path: Path, digest: str | None) -> None:
    damaged = f"{path} is damaged, or belongs to another model"
    remedy = "Copy it again, or delete the run's metrics.json and repeat its training command to write it anew"
    if not path.is_file():
        raise UserError(f"{path} is missing. {remedy}")
    if digest and digest_of(path) != digest:
        raise UserError(f"{damaged}: it does not match its checksum. {remedy}")
    try:
        layers.load_state_dict(weights := safetensors.torch.load_file(path))
    except (safetensors.SafetensorError, RuntimeError) as error:
        raise UserError(f"{damaged}: {error}. {remedy}") from None
    # Without a checksum, lost bytes still show: training leaves no matrix and no variance at zero throughout.
    for name, values in () if digest else weights.items():
        if (values.ndim > 1 or name.endswith(("running_var", "deviation"))) and not values.any():
            raise UserError(f"{damaged}: {name} holds only zeros. {remedy}")
