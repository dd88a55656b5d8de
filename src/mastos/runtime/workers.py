"""The one way in which independent pieces of work run: in local processes, or on a Dask cluster."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import BrokenExecutor
from pathlib import Path
from typing import Any, Literal, TypeVar

from joblib import Parallel, delayed, parallel_config
from threadpoolctl import threadpool_limits

from mastos.runtime import checkpoints, compute
from mastos.runtime.errors import MachineError
from mastos.runtime.job import Job, cores
from mastos.runtime.progress import progress

T = TypeVar("T")
R = TypeVar("R")

Work = Literal["plain", "training", "slides"]
"""`plain` and `training` keep to one thread each, so that results do not depend on the cores. `slides` share out all
the cores. Where there are GPUs, `training` and `slides` get one process a GPU."""


def run_each(
    function: Callable[[T], R], items: Sequence[T], label: str, work: Work = "plain", per_worker: int = 1
) -> list[R]:
    """`function` of each item, in their order. `per_worker` is how many items make it worth starting a process."""
    if not items:
        return []
    stated, kept = compute.current(), checkpoints.next_place()
    with compute.scratch_folder() as seats:
        if stated.scheduler:
            from mastos.runtime.cluster import on_cluster

            done = on_cluster(
                Job(function, stated, Path.cwd(), None if work == "slides" else 1, seats, kept), items, label
            )
        else:
            workers = max(1, min(_processes(work), len(items) // per_worker))
            threads = cores() // workers if work == "slides" else 1
            job = Job(function, stated, Path.cwd(), threads, seats if workers > 1 else None, kept)
            done = _on_this_machine(job, items, label, workers)
        results = dict(progress(done, label, len(items)))
    return [results[index] for index in range(len(items))]


def _processes(work: Work) -> int:
    return cores() if work == "plain" else min(cores(), compute.gpus() or cores())


def _numbered(job: Job, index: int, item: Any) -> tuple[int, Any]:
    return index, job(index, item)


def _on_this_machine(job: Job, items: Sequence[Any], label: str, workers: int) -> Iterator[tuple[int, Any]]:
    try:
        with threadpool_limits(job.threads), parallel_config("loky", inner_max_num_threads=job.threads):
            parallel = Parallel(workers, return_as="generator_unordered")
            yield from parallel(delayed(_numbered)(job, *entry) for entry in enumerate(items))
    except BrokenExecutor as error:
        raise MachineError(
            f"A worker process died during {label}, most often for lack of memory. "
            "Run again, with fewer `workers` (MASTOS_WORKERS) if need be."
        ) from error
