"""Where a training step's time goes, on a CPU or a GPU. It takes `train.py`'s overrides."""

import sys
from itertools import count

from mtl_sed.commands.hydra.apps import run_command
from mtl_sed.commands.process import tune_process

SKIPPED_STEPS, STEPS = 3, 3


def main() -> None:
    tune_process()  # It sets what PyTorch reads as it loads.
    from torch.optim.optimizer import register_optimizer_step_post_hook
    from torch.profiler import profile

    from benchmarks.measure import DEVICE

    profiler, steps = profile(), count(1)
    actions = {SKIPPED_STEPS: profiler.start, SKIPPED_STEPS + STEPS: profiler.stop}
    register_optimizer_step_post_hook(lambda *_: actions.get(next(steps), lambda: None)())
    limits = [f"trainer.max_steps={SKIPPED_STEPS + STEPS}", "trainer.check_val_every_n_epoch=99"]
    run_command("train", [*sys.argv[1:], *limits])
    print(f"\n{STEPS} steps:")
    print(profiler.key_averages().table(f"self_{DEVICE}_time_total", row_limit=30))


if __name__ == "__main__":
    main()
