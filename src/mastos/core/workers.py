"""Running independent pieces of work: in local processes, on a Dask cluster, or ahead of their use in threads."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import BrokenExecutor, Future, ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any, Literal, TypeVar

from threadpoolctl import threadpool_limits

from mastos.core import checkpoints, compute
from mastos.core.cluster import on_cluster
from mastos.core.errors import MachineError
from mastos.core.job import Job, Outcome, cores
from mastos.core.progress import progress

T = TypeVar("T")
R = TypeVar("R")

Work = Literal["plain", "training", "slides"]
"""`plain` and `training` keep to one thread each, so that results do not depend on the cores. `slides` share out all
the cores. Where there are GPUs, `training` and `slides` get one process a GPU."""


def run_each(
    function: Callable[[T], R], items: Sequence[T], label: str, work: Work = "plain", per_worker: int = 1
) -> list[R]:
    """Return `function` of each item, in order. `per_worker` is how many items make it worth starting a process.

    An item's checkpoints are named after `label` and its position, so each call that trains needs its own label.
    """
    if not items:
        return []
    settings, place = compute.current(), checkpoints.current()
    # With the count in the name, a rerun that leaves items out cannot resume one from another's checkpoint.
    folder = place.folder / f"{label}-{len(items)}" if place.folder else None
    new_job = partial(Job, function, settings, Path.cwd(), folder, frozenset(place.taken))
    if settings.scheduler:
        done = on_cluster(new_job(None if work == "slides" else 1, True), items, label)
    else:
        most = cores() if work == "plain" else min(cores(), compute.gpus() or cores())
        workers = max(1, min(most, len(items) // per_worker))
        job = new_job(cores() // workers if work == "slides" else 1, workers > 1)
        done = _on_this_machine(job, items, label, workers)
    outcomes = sorted(progress(done, label, len(items)), key=lambda outcome: outcome.position)
    place.taken.update(*(outcome.checkpoints for outcome in outcomes))
    return [outcome.result for outcome in outcomes]


def _on_this_machine(job: Job, items: Sequence[Any], label: str, workers: int) -> Iterator[Outcome]:
    from joblib import Parallel, delayed, parallel_config

    try:
        with threadpool_limits(job.threads), parallel_config("loky", inner_max_num_threads=job.threads):
            parallel = Parallel(workers, return_as="generator_unordered")
            yield from parallel(delayed(job.run)(*entry) for entry in enumerate(items))
    except BrokenExecutor as error:
        raise MachineError(
            f"A worker process died during {label}, most often for lack of memory. "
            "Run again, with fewer `workers` (MASTOS_WORKERS) if need be."
        ) from error


@contextmanager
def prefetched(work: Callable[[T], R], items: Iterable[T], threads: int) -> Iterator[Iterator[R]]:
    """Give `work` of each item, in order, from threads that run a little ahead and end when the block ends."""

    def results() -> Iterator[R]:
        waiting: deque[Future[R]] = deque()
        for item in items:
            waiting.append(pool.submit(work, item))
            if len(waiting) >= 2 * threads:
                yield waiting.popleft().result()
        while waiting:
            yield waiting.popleft().result()

    pool = ThreadPoolExecutor(threads)
    try:
        yield results()
    finally:
        pool.shutdown(cancel_futures=True)
