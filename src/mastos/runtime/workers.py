"""Run independent pieces of work on the machine's cores."""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import BrokenExecutor
from typing import TypeVar

from joblib import Parallel, cpu_count, delayed, parallel_config
from threadpoolctl import threadpool_limits
from tqdm import tqdm

from mastos.runtime.errors import MachineError, bad_input

T = TypeVar("T")
R = TypeVar("R")


def worker_count() -> int:
    """An environment variable, not a parameter, so that changing it invalidates no stage."""
    stated = os.environ.get("MASTOS_WORKERS") or str(cpu_count())
    if not stated.isdecimal() or int(stated) < 1:
        raise bad_input("a positive whole number in MASTOS_WORKERS", repr(stated), "Correct or unset it.")
    return int(stated)


def run_each(
    function: Callable[[T], R], items: Sequence[T], label: str, per_worker: int = 1, most_workers: int | None = None
) -> list[R]:
    """Apply `function` to each item, in order, each on one thread so that results don't depend on the cores.

    `per_worker` is how many items make it worth starting a process.
    """
    if not items:
        return []
    workers = max(1, min(worker_count(), len(items) // per_worker, most_workers or len(items)))
    try:
        with threadpool_limits(1), parallel_config("loky", inner_max_num_threads=1):
            results = Parallel(workers, return_as="generator")(delayed(function)(item) for item in items)
            return list(tqdm(results, desc=label, total=len(items), disable=None, leave=False))
    except BrokenExecutor as error:
        raise MachineError(
            f"A worker process died during {label}, most often for lack of memory. "
            "Run again, with a lower MASTOS_WORKERS if need be."
        ) from error
