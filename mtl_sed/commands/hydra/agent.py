"""The arguments that `wandb agent` sends, as overrides."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path

import yaml

from mtl_sed.commands.hydra.spelling import as_typed
from mtl_sed.core.settings import dotted

# One prefix for each macro of a sweep's command: args_no_hyphens, args, args_append_hydra and args_override_hydra.
PREFIXES = ("", "--", "+", "++")


def from_agent(arguments: Sequence[str]) -> Iterator[str]:
    """Rewrite a W&B agent's arguments for Hydra, which reads neither None nor {'lr': 0.1}. Others are unchanged."""
    path = os.environ.get("WANDB_SWEEP_PARAM_PATH")
    listed = yaml.safe_load(Path(path).read_bytes()) if path else {}
    parameters = {key: entry["value"] for key, entry in listed.items() if key != "wandb_version"}
    overrides = {
        f"{prefix}{key}={value}": [
            # A text is left as it is, since it may be written for Hydra, as "[events,acc]" is.
            f"{prefix.strip('-')}{name}={leaf if isinstance(leaf, str) else as_typed(leaf)}"
            for name, leaf in dotted({key: value}).items()
        ]
        for key, value in parameters.items()
        for prefix in PREFIXES
    }
    for word in arguments:
        yield from overrides.get(word, [word])
