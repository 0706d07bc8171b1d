"""The pool in which Hydra's joblib launcher runs jobs side by side."""

import multiprocessing
from typing import Any

import joblib
from joblib.parallel import LokyBackend

from mtl_sed.distributed import stopping


class PatientPool(LokyBackend):
    """A pool that lets its jobs save a checkpoint when a sweep is stopped. joblib's own pool would kill them."""

    def configure(self, *arguments: Any, **options: Any) -> int:
        # If a signal ended an idle worker, the pool would count as broken, and kill the others.
        return super().configure(*arguments, initializer=stopping.become_worker, **options)

    def abort_everything(self, ensure_ready: bool = True) -> None:
        """Ask the workers to stop, and wait for them. A second Ctrl-C ends the wait."""
        try:
            for worker in multiprocessing.active_children():
                worker.terminate()
            self._workers.shutdown()
        finally:
            super().abort_everything(ensure_ready)


def use_patient_pool() -> None:
    """Register the pool as "loky", since Hydra asks for that backend whatever its settings say."""
    joblib.register_parallel_backend("loky", PatientPool)
