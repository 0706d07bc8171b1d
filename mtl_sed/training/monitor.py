"""Watching the steps: their losses, their speed, and the progress bar."""

import math
import sys
import time
from collections.abc import Mapping

import torch
from torch import Tensor
from tqdm import tqdm

from mtl_sed.errors import NEW_FOLDER, UserError

QUIET_SECONDS = 30  # between the progress bar's lines in a log file


class Monitor:
    """Losses stay on their device until they are read, so that a GPU's queue of steps need not drain."""

    def __init__(self, first_step: int, last_step: int | None, batch_size: int, show_progress: bool) -> None:
        self.batch_size = batch_size
        self.bar = tqdm(
            desc="Training",
            initial=first_step,
            total=last_step,
            unit="step",
            file=sys.stdout,
            disable=not show_progress,
            mininterval=0.1 if sys.stdout.isatty() else QUIET_SECONDS,
            dynamic_ncols=True,
        )
        self._names: list[str] = []
        self._unread: dict[int, Tensor] = {}
        self.start_clock()

    def start_clock(self) -> None:
        """Called after other work, so that a step's time counts loading and not validation."""
        self._since = time.perf_counter()

    def add(self, step: int, terms: Mapping[str, Tensor]) -> None:
        self._names = list(terms)
        self._unread[step] = torch.stack(list(terms.values()))
        self.bar.update()

    def read(self) -> dict[str, float]:
        """The last step's losses, and the mean speed since the last reading. Any loss that is not finite is named."""
        rows = torch.stack(list(self._unread.values())).tolist()
        for step, row in zip(self._unread, rows, strict=True):
            for name, loss in zip(self._names, row, strict=True):
                if not math.isfinite(loss):
                    problem = f"the loss {name} became {loss} at step {step}"
                    raise UserError(f"{problem}; lower optimizer.lr, and {NEW_FOLDER}")
        self._unread.clear()
        seconds, losses = (time.perf_counter() - self._since) / len(rows), dict(zip(self._names, rows[-1], strict=True))
        self.start_clock()
        shown = {name.replace("total", "loss"): loss for name, loss in losses.items() if "/" not in name}
        self.bar.set_postfix(shown | {"clips/s": self.batch_size / seconds}, refresh=False)
        speed = {"step_seconds": seconds, "clips_per_second": self.batch_size / seconds}
        return {f"loss/{name}": loss for name, loss in losses.items()} | speed
