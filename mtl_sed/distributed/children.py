"""Running a job's ranks as processes of their own, so that no crash reaches the next job.

They are forked from a server that has imported everything once, and so start in milliseconds.
"""

import gc
import math
import multiprocessing
import os
import pkgutil
import signal
import sys
import threading
import time
import traceback
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from multiprocessing import forkserver, resource_tracker
from multiprocessing.connection import Connection, wait
from pathlib import Path
from typing import Any, Literal
from unittest.mock import patch

from tqdm import tqdm

from mtl_sed.core.errors import UserError
from mtl_sed.distributed import stopping
from mtl_sed.io.pipes import outlast_readers

GRACE_SECONDS = 60  # for the other ranks to notice a failure, and close their logs
EXIT_SECONDS = 5  # for a process that has reported to clean up


@dataclass(frozen=True)
class Outcome:
    status: Literal["finished", "skipped", "failed"]
    folder: Path | None = None
    error: str = ""
    traceback: str = ""
    is_bug: bool = False  # False for an error that the user can fix
    score: float = -math.inf  # on validation; a job that has failed has the worst

    @classmethod
    def of(cls, error: BaseException) -> "Outcome":
        is_bug = not isinstance(error, UserError | OSError | stopping.Stopped)
        message = f"{type(error).__name__}: {error}" if is_bug else str(error)
        return cls("failed", None, message, "".join(traceback.format_exception(error)), is_bug)


def run_in_children(target: str, calls: Sequence[tuple[Any, ...]], environment: Mapping[str, str]) -> Outcome:
    """Call `module:function` once with each tuple of arguments, in parallel processes.

    Return the first failure, or else the outcome of the first call.
    """
    children: dict[Connection, Any] = {}
    with stopping.deferred():
        context = _server(target.partition(":")[0])
        try:
            for arguments in calls:
                reader, writer = context.Pipe(duplex=False)
                child = context.Process(target=_serve, args=(target, arguments, {**os.environ, **environment}, writer))
                child.start()
                writer.close()
                children[reader] = child
            outcome = _await(children)
            for child in children.values():
                child.join(EXIT_SECONDS)
        finally:
            for child in children.values():
                child.kill()
                child.join()
    stopping.raise_if_received()
    return outcome


def _await(children: Mapping[Connection, Any]) -> Outcome:
    outcomes: dict[Any, Outcome] = {}
    deadline, told_to_stop = float("inf"), False
    while (running := [pipe for pipe in children if pipe not in outcomes]) and time.monotonic() < deadline:
        if _is_orphan():  # a joblib worker would outlive a sweep that was killed
            os._exit(1)
        if stopping.received() and not told_to_stop:
            told_to_stop = True
            for child in children.values():
                child.terminate()
        for pipe in wait(running, timeout=0.1):
            outcomes[pipe] = _receive(pipe, children[pipe])  # type: ignore[arg-type, index]
            if outcomes[pipe].status == "failed":
                deadline = min(deadline, time.monotonic() + GRACE_SECONDS)
    failures = [outcome for outcome in outcomes.values() if outcome.status == "failed"]
    return failures[0] if failures else outcomes[next(iter(children))]


def _is_orphan() -> bool:
    """Return whether the process that started this one has ended.

    From Python 3.14 on, the direct parent may be a fork server, so the starter's sentinel is asked instead. joblib
    gives no sentinel, so its workers compare process ids.
    """
    if not (starter := multiprocessing.parent_process()):
        return False
    return starter.pid != os.getppid() if starter.sentinel is None else not starter.is_alive()


def _receive(pipe: Connection, child: Any) -> Outcome:
    try:
        return pipe.recv()
    except EOFError:
        child.join()
    if child.exitcode >= 0:
        return Outcome("failed", error=f"its process ended with status {child.exitcode}")
    cause = signal.Signals(-child.exitcode).name
    hint = ", as happens when memory runs out" if cause == "SIGKILL" else ""
    return Outcome("failed", error=f"its process was killed by {cause}{hint}")


@cache
def _server(module: str) -> Any:
    multiprocessing.set_start_method("forkserver", force=True)  # a child cannot take over a joblib worker's method
    forkserver.set_forkserver_preload([module, "mtl_sed.distributed.preload"])
    resource_tracker.ensure_running()
    environment = {
        "PYTHONPATH": os.pathsep.join(sys.path),  # Python 3.11 preloads without the parent's path
        "PYTHONSAFEPATH": "1",
        "PYTORCH_NVML_BASED_CUDA_CHECK": "1",  # once CUDA has started, it does not survive a fork
    }
    # The server keeps this mask, and so outlasts a signal to the whole process group.
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, stopping.SIGNALS)
    with patch.dict(os.environ, environment):
        forkserver.ensure_running()
    signal.pthread_sigmask(signal.SIG_SETMASK, mask)
    return multiprocessing.get_context()


def _serve(target: str, arguments: tuple[Any, ...], environment: Mapping[str, str], pipe: Connection) -> None:
    gc.freeze()  # The server's imports are never freed, so garbage collection can skip them.
    tqdm.set_lock(threading.RLock())  # Its default is a semaphore, which a killed process leaks.
    outlast_readers()
    os.environ.clear()
    os.environ.update(environment)
    threading.Thread(target=_die_with_parent, daemon=True).start()
    with stopping.at_once():
        try:
            signal.pthread_sigmask(signal.SIG_UNBLOCK, stopping.SIGNALS)
            outcome = pkgutil.resolve_name(target)(*arguments)
        except (Exception, stopping.Stopped) as error:
            outcome = Outcome.of(error)
        sys.stdout.flush()
        pipe.send(outcome)


def _die_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)
