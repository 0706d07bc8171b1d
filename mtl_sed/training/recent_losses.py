"""The losses of the steps since they were last read. They stay on their device, so that a GPU need not wait."""

import math
import time
from collections.abc import Mapping

import torch
from torch import Tensor

from mtl_sed.core.errors import NEW_FOLDER, UserError


class RecentLosses:
    def __init__(self) -> None:
        self._names: list[str] = []
        self._unchecked: list[tuple[int, Tensor]] = []
        self._latest: dict[str, float] = {}
        self._restart()

    def _restart(self) -> None:
        self._since, self._clips, self._steps = time.perf_counter(), 0, set[int]()

    def leave_out(self, seconds: float) -> None:
        """Exclude time spent on other work, such as validation, from the measured time of a step."""
        self._since += seconds

    def add(self, step: int, losses: Mapping[str, Tensor], clips: int) -> None:
        self._names = list(losses)
        self._unchecked.append((step, torch.stack([loss.detach() for loss in losses.values()])))
        self._clips += clips
        self._steps.add(step)

    def require_finite(self) -> None:
        if not self._unchecked:
            return
        steps, rows = zip(*self._unchecked, strict=True)
        for step, row in zip(steps, torch.stack(rows).tolist(), strict=True):
            self._latest = dict(zip(self._names, row, strict=True))
            for name, loss in self._latest.items():
                if not math.isfinite(loss):
                    problem = f"the loss {name} became {loss} at step {step}"
                    raise UserError(f"{problem}; lower optimizer.lr, and {NEW_FOLDER}")
        self._unchecked.clear()

    def read(self) -> dict[str, float]:
        """Return the last batch's losses, and the mean speed since the last call."""
        self.require_finite()
        seconds = time.perf_counter() - self._since
        speed = {"step_seconds": seconds / len(self._steps), "clips_per_second": self._clips / seconds}
        self._restart()
        return {"loss" if name == "total" else f"loss/{name}": loss for name, loss in self._latest.items()} | speed
