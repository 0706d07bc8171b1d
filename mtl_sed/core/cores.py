"""Sharing PyTorch's cores between threads. Small operations run faster in parallel than in turn on all cores."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial

import torch

from mtl_sed.core.threads import ahead


@contextmanager
def sharing_cores(workers: int, most_ahead: int) -> Iterator[Callable]:
    """Yield a `map` that runs on `workers` threads and keeps the order. It suits functions that release the GIL."""
    cores = torch.get_num_threads()
    pool = ThreadPoolExecutor(workers, initializer=torch.set_num_threads, initargs=(cores // workers,))
    try:
        yield partial(ahead, pool, most=most_ahead)
    finally:
        pool.shutdown(cancel_futures=True)
        torch.set_num_threads(cores)  # The workers have changed the number that new threads start with.
