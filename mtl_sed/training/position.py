"""The position in its loops at which a resumed Trainer continues.

Left to itself, Lightning skips a validation that was due, drops the rest of an epoch that `max_steps` has cut short,
and counts a batch that was only fetched. So its stored loop state is rewritten in one of two forms that it follows
exactly: between two epochs, or after a batch.
"""

import sys
from typing import Any, NamedTuple, Self

EPOCHS, BATCHES = "epoch_progress", "epoch_loop.batch_progress"
STEPS = "epoch_loop.automatic_optimization.optim_progress"
VALIDATION = "epoch_loop.val_loop.batch_progress"


class Position(NamedTuple):
    steps: int  # of the optimiser
    batches: int  # in all epochs
    epochs: int  # completed ones
    batches_in_epoch: int
    is_last_batch: bool

    @classmethod
    def of_loops(cls, loops: dict[str, Any]) -> Self:
        fit = loops["fit_loop"]
        epochs, batches = fit[EPOCHS]["total"], fit[BATCHES]
        in_epoch = batches["current"]["processed"]
        is_last = batches["is_last_batch"] and batches["current"]["ready"] == in_epoch
        counts = fit[STEPS]["optimizer"]["step"]["total"]["completed"], batches["total"]["processed"]
        if epochs["started"] > epochs["processed"]:
            return cls(*counts, epochs["processed"], in_epoch, is_last)
        if is_last or not in_epoch:
            return cls(*counts, epochs["processed"], 0, False)
        return cls(*counts, epochs["processed"] - 1, in_epoch, False)

    @classmethod
    def after(cls, steps: int, epoch_length: int) -> Self:
        """Work out the position from the step count, for a checkpoint that has no loop state."""
        epochs, place = divmod(steps - 1, epoch_length)
        return cls(steps, steps, epochs, place + 1, place + 1 == epoch_length)

    def loops(self, is_validated: bool) -> dict[str, Any]:
        """Return Lightning's loop state. Unless `is_validated`, the Trainer will repeat a validation that is due."""
        is_within = self.batches_in_epoch > 0
        epochs = _counted(self.epochs, begun=is_within)
        steps = {"ready": self.steps, "completed": self.steps}
        fit_loop = {
            "state_dict": {
                "combined_loader": [{"dealt": sys.maxsize if self.is_last_batch else self.batches_in_epoch}]
            },
            EPOCHS: {"total": epochs, "current": epochs},
            BATCHES: {
                "total": _counted(self.batches),
                "current": _counted(self.batches_in_epoch),
                "is_last_batch": self.is_last_batch,
            },
            STEPS: {"optimizer": {"step": {"total": steps, "current": {}}, "zero_grad": {"total": {}, "current": {}}}},
            VALIDATION: {
                "total": _counted(0, begun=is_within and not is_validated),
                "current": _counted(0),
                "is_last_batch": False,
            },
        }
        return {"fit_loop": fit_loop, "validate_loop": {}, "test_loop": {}, "predict_loop": {}}


def _counted(done: int, begun: bool = False) -> dict[str, int]:
    return {"ready": done + begun, "started": done + begun, "processed": done, "completed": done}
