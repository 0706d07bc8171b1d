"""A Hugging Face model's files, in a folder of the user's or in the Hub's cache."""

import hashlib
import logging
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from mtl_sed.core.errors import UserError, some
from mtl_sed.io.digests import digests_of
from mtl_sed.io.files import read_json
from mtl_sed.nn.encoder_families import FAMILIES, require_transformers
from mtl_sed.nn.encoder_settings import Architecture

log = logging.getLogger(__name__)

CONFIG, FRONT_END = "config.json", "preprocessor_config.json"
WEIGHTS = ("model.safetensors", "model-*.safetensors", "model.safetensors.index.json")  # No pickle is ever read.


@dataclass(frozen=True)
class EncoderFiles:
    folder: Path
    revision: str  # the Hub's commit, or the digest of a folder's files
    family: str
    architecture: Architecture

    @classmethod
    def of(cls, name: str, revision: str | None, cache_dir: Path) -> Self:
        """Find or fetch a model's files. Weights are fetched only once the config has shown a known family."""
        require_transformers()
        is_local = Path(name).is_absolute()
        folder = Path(name) if is_local else _snapshot(name, revision, [CONFIG], [FRONT_END])
        if not (folder / CONFIG).is_file():
            raise UserError(f"encoder={name} is no folder of a Hugging Face model: there is no {folder / CONFIG}")
        config = _read_object(folder / CONFIG)
        if (family := str(config.get("model_type"))) not in FAMILIES:
            remedy = "For another, name a class of your own with +encoder._target_=MODULE.CLASS"
            raise UserError(f"encoder={name} is of type {family}, and the known types are {some(FAMILIES)}. {remedy}")
        folder = folder if is_local else _snapshot(name, folder.name, WEIGHTS, [CONFIG, FRONT_END])
        if not _matching(folder, WEIGHTS):
            remedy = "Weights in a pickle are never read; transformers' save_pretrained converts them"
            raise UserError(f"encoder={name} has no {WEIGHTS[0]}. {remedy}")
        front_end = _read_object(folder / FRONT_END) if (folder / FRONT_END).is_file() else {}
        found = _digest(folder, cache_dir) if is_local else folder.name
        return cls(folder, found, family, FAMILIES[family].architecture_in(config, front_end))


def _snapshot(name: str, revision: str | None, needed: Sequence[str], others: Sequence[str]) -> Path:
    """Return the model's folder in the Hub's cache. The Hub is asked only if that has none of the `needed` files."""
    from huggingface_hub import snapshot_download

    def get(is_offline: bool) -> Path:
        patterns = [*needed, *others]
        return Path(snapshot_download(name, revision=revision, allow_patterns=patterns, local_files_only=is_offline))

    with suppress(OSError, ValueError):
        if _matching(folder := get(True), needed):
            return folder
    log.info("Fetching %s of %s from the Hugging Face Hub.", needed[0], name)
    try:
        return get(False)
    except Exception as error:  # The Hub and its HTTP client each raise many kinds of error.
        reason = f"{type(error).__name__}: {str(error).strip().partition('\n')[0].rstrip('.')}"
        remedy = "Check the name and the network, or copy the model's files here and give encoder=FOLDER"
        raise UserError(f"encoder={name} is no folder, and cannot be fetched ({reason}). {remedy}") from None


def _matching(folder: Path, patterns: Sequence[str]) -> list[Path]:
    return sorted(path for pattern in patterns for path in folder.glob(pattern) if path.is_file())


def _read_object(path: Path) -> dict[str, Any]:
    if not isinstance(content := read_json(path), dict):
        raise UserError(f"{path} is damaged: it holds no settings")
    return content


def _digest(folder: Path, cache_dir: Path) -> str:
    digests = digests_of(_matching(folder, [CONFIG, FRONT_END, *WEIGHTS]), cache_dir)
    return hashlib.sha256("".join(digests.values()).encode()).hexdigest()[:16]
