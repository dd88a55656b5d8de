"""Jobs on a Dask cluster. Only paths and settings travel: images and results lie on shared storage."""

import hashlib
import math
import pickle
import platform
import queue
import sys
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

from mastos.core.compute import scratch_folder
from mastos.core.errors import MachineError
from mastos.core.job import Job, Outcome

_SECONDS_A_CHECK, _STALLED_CHECKS = 10.0, 3


@cache
def _code() -> str:
    sources = sorted(Path(__file__).parents[1].rglob("*.py"))
    return hashlib.sha256(b"".join(path.read_bytes().replace(b"\r\n", b"\n") for path in sources)).hexdigest()


def _checked(code: str, shared: Path, pickled: bytes) -> Outcome:
    """Run a job, which only the same code that pickled it may unpickle."""
    if code != _code():
        raise MachineError(f"The worker on {platform.node()} has another Mastos. Install this one, and restart it.")
    if not shared.is_dir():
        remedy = "Work in a folder that every worker has at the same path."
        raise MachineError(f"The worker on {platform.node()} does not see {shared.parent}. {remedy}")
    job, position, item = pickle.loads(pickled)
    return job.run(position, item)


def connected(address: str | None) -> Any:
    """Return a Dask client for the scheduler at this address."""
    try:
        import distributed
    except ImportError:
        raise MachineError("A scheduler needs Dask. Install Mastos with its `cluster` extra.") from None
    try:
        return distributed.Client(address, set_as_default=False)
    except (OSError, RuntimeError, TypeError, ValueError) as error:
        remedy = "Start it, correct `scheduler` and its TLS settings, or set MASTOS_SCHEDULER=local."
        raise MachineError(f"The Dask scheduler at {address} cannot be reached ({error}). {remedy}") from None


def paused_workers(client: Any) -> tuple[str, bool]:
    """Return a sentence on the workers that Dask has paused, if any, and whether all work has stopped for it."""
    workers = list(client.scheduler_info(n_workers=-1)["workers"].values())
    if not (paused := [worker for worker in workers if worker["status"] == "paused"]):
        return "", False
    limit = min(worker["memory_limit"] or math.inf for worker in paused) / 1e9
    said = f"{len(paused)} of {len(workers)} Dask workers are paused, near their memory limit of {limit:.1f} GB."
    is_busy = any(worker["metrics"]["task_counts"].get("executing") for worker in paused)
    return f"{said} Start them with a higher --memory-limit.", len(paused) == len(workers) and not is_busy


def _as_completed(client: Any, futures: list[Any]) -> Iterator[Any]:
    """A paused worker waits for memory to be freed. If its own libraries hold that, it waits for ever."""
    finished: queue.SimpleQueue[Any] = queue.SimpleQueue()
    for future in futures:
        future.add_done_callback(finished.put)
    left, told, stalls = len(futures), "", 0
    while left:
        try:
            future = finished.get(timeout=_SECONDS_A_CHECK)
        except queue.Empty:
            with suppress(OSError):
                said, is_stalled = paused_workers(client)
                if (stalls := stalls + 1 if is_stalled else 0) >= _STALLED_CHECKS:
                    raise MachineError(f"{said} Then run again: what is done is kept.") from None
                if said and said != told:
                    print(told := said, file=sys.stderr, flush=True)
        else:
            left, stalls = left - 1, 0
            yield future


def on_cluster(job: Job, items: Sequence[Any], label: str) -> Iterator[Outcome]:
    """Yield each item's outcome as it finishes. The scheduler gives a lost worker's job to another."""
    with connected(address := job.settings.scheduler) as client, scratch_folder() as shared:
        import distributed

        if not client.nthreads():
            print(f"The scheduler at {address} has no workers. Waiting for one.", file=sys.stderr, flush=True)
        pickled = (distributed.protocol.pickle.dumps((job, *entry)) for entry in enumerate(items))
        futures = [client.submit(_checked, _code(), shared, own, pure=False) for own in pickled]
        try:
            for future in _as_completed(client, futures):
                yield future.result()
        except distributed.KilledWorker as error:
            raise MachineError(f"One of the {label} ended several workers, most often for lack of memory.") from error
        except distributed.client.FutureCancelledError as error:
            raise MachineError(f"The scheduler at {address} was lost. Run again: what is done is kept.") from error
