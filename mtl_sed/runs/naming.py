"""The names of run folders."""

import hashlib
import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from mtl_sed.runs.identity import flattened


def digest(content: object) -> str:
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()[:6]


def safe_name(value: object) -> str:
    """Turn a value into text that is safe in a folder's name. Different values keep different names."""
    text = str(value)
    plain = re.sub(r"[^A-Za-z0-9._+-]+", "-", text).strip("-")[-32:]
    return text if plain == text else f"{plain}-{digest(text)}"


def run_name(config: Mapping[str, Any]) -> str:
    experiment, alpha, seed = (safe_name(config[key]) for key in ("experiment", "alpha", "seed"))
    weights = "learned" if config["alpha"] is None else f"alpha{alpha.removesuffix('.0')}"
    return f"{experiment}_{weights}_seed{seed}"


def default_folder(config: Mapping[str, Any]) -> Path:
    return Path("runs", f"{run_name(config)}_{digest([flattened(config), config['dataset']])}").absolute()
