"""One piece of work, as the process that does it sees it."""

import os
import tempfile
import threading
from collections.abc import Callable
from contextlib import ExitStack, chdir, suppress
from dataclasses import dataclass
from functools import cache
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from filelock import FileLock, Timeout
from threadpoolctl import threadpool_limits

from mastos.core import compute
from mastos.core.checkpoints import kept_in
from mastos.core.errors import MachineError, is_out_of_memory
from mastos.core.hashing import hash_value
from mastos.core.process import disable_telemetry, tune_process

T = TypeVar("T")

# Random seeds, thread limits and the working folder belong to the whole process.
_ONE_AT_A_TIME = threading.RLock()
_running: "Job | None" = None
_model: dict[str, Any] = {}
_claims = ExitStack()


class Outcome(NamedTuple):
    """What a job made of the item at one position, and the checkpoints that it took."""

    position: int
    result: Any
    checkpoints: set[Path]


@dataclass(frozen=True)
class Job:
    """A function, with all that another process needs to run it as this one would."""

    function: Callable[[Any], Any]
    settings: compute.Compute
    working_folder: Path
    checkpoint_folder: Path | None
    checkpoints_taken: frozenset[Path]
    threads: int | None
    """How many it may keep busy. None for all that a cluster's worker was given, in OMP_NUM_THREADS."""
    is_for_a_worker: bool
    """Whether another process runs it than the one that made it."""

    def run(self, position: int, item: Any) -> Outcome:
        """Call the function on one item."""
        global _running
        with _ONE_AT_A_TIME, ExitStack() as stack:
            if self.is_for_a_worker:
                disable_telemetry()
                tune_process()
                compute.adopt(self.settings)
                stack.enter_context(chdir(self.working_folder))
            place = stack.enter_context(kept_in(self.checkpoint_folder and self.checkpoint_folder / str(position)))
            place.taken.update(self.checkpoints_taken)
            outer, _running = _running, self
            try:
                if self.settings.scheduler:
                    stack.enter_context(threadpool_limits(threads()))
                return Outcome(position, self.function(item), place.taken)
            except RuntimeError as error:
                if not is_out_of_memory(error):
                    raise
                remedy = "Lower the network's `batch` or the window's size, free the GPU, or set `device: cpu`."
                raise MachineError(f"The GPU is out of memory. {remedy}") from error
            finally:
                _running = outer


def cores() -> int:
    """Return how many cores Mastos may use on this machine."""
    from joblib import cpu_count

    return compute.current().workers or cpu_count()


def threads() -> int:
    """Return how many threads the work at hand may keep busy."""
    if _running is None:
        return cores()
    return _running.threads or int(os.environ.get("OMP_NUM_THREADS") or 1)


def loaded(identity: Any, load: Callable[[], T]) -> T:
    """Return the model that `load` gives. A process keeps its last one, so that slides do not each load it again."""
    if (key := hash_value([identity, compute.current().device])) not in _model:
        _model.clear()
        _model[key] = load()
    return _model[key]


def in_worker() -> bool:
    """Return whether this process is running a job for another one."""
    return bool(_running and _running.is_for_a_worker)


@cache
def claim_gpu(gpus: tuple[str, ...]) -> int:
    """Return which of the GPUs, by their IDs, the fewest of this user's processes hold, and hold it from now on.

    A claim is a lock, which ends with its process however that ends. So a worker's replacement gets its GPU.
    """
    folder = Path(tempfile.gettempdir()) / f"mastos-gpus-{hash_value(str(Path.home()))[:8]}"
    folder.mkdir(mode=0o700, exist_ok=True)
    for turn, number in ((turn, number) for turn in count() for number in range(len(gpus))):
        with suppress(Timeout):
            _claims.enter_context(FileLock(folder / f"{gpus[number]}-{turn}", thread_local=False, blocking=False))
            break
    return number
