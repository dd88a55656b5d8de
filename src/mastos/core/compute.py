"""Where work runs. No stage depends on it, so a change reruns nothing."""

import ctypes
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from pathlib import Path
from typing import Literal

from pydantic import PositiveInt

from mastos.core.errors import MachineError
from mastos.core.settings import Settings, validate
from mastos.core.unversioned import private_folder


class Compute(Settings):
    """Top-level keys of params.yaml. MASTOS_DEVICE, MASTOS_WORKERS and MASTOS_SCHEDULER outrank them."""

    device: Literal["auto", "cuda", "mps", "cpu"] = "auto"
    workers: PositiveInt | None = None
    """The cores to use. By default, all."""
    scheduler: str | None = None
    """A Dask scheduler's address, or `local`."""


_stated = Compute()
_kept_here = ContextVar("kept_here", default=False)


def adopt(stated: Compute) -> None:
    """Make these the settings of this process."""
    global _stated
    _stated = Compute(**{name: getattr(stated, name) for name in Compute.model_fields})


def current() -> Compute:
    """Return the settings in force: the adopted ones, except where the environment states others."""
    here = {name: value for name in Compute.model_fields if (value := os.environ.get(f"MASTOS_{name.upper()}"))}
    given = validate(Compute, _stated.model_dump() | here, ", ".join(f"MASTOS_{name.upper()}" for name in here))
    return given.model_copy(update={"scheduler": None}) if given.scheduler == "local" or _kept_here.get() else given


@contextmanager
def locally() -> Iterator[None]:
    """Keep the block's work on this machine, even if a scheduler is set."""
    token = _kept_here.set(True)
    try:
        yield
    finally:
        _kept_here.reset(token)


def accelerator() -> tuple[str, int]:
    """Return the type of device that PyTorch is to use, and the number of such GPUs."""
    import torch

    stated = current().device
    if stated in ("auto", "cuda") and torch.cuda.is_available():
        return "cuda", torch.cuda.device_count()
    # Not every network can train on Apple's GPUs, so they are used only when asked for.
    if stated == "mps" and torch.backends.mps.is_available():
        return "mps", 1
    if stated in ("auto", "cpu"):
        return "cpu", 0
    raise MachineError(f"The device is {stated}, which PyTorch does not find here. Set it to auto.")


def gpus() -> int:
    """Return how many GPUs are to be used. Without a GPU driver, this does not wait for PyTorch to be imported."""
    device = current().device
    return 0 if device == "cpu" or (device == "auto" and not has_gpu_driver()) else accelerator()[1]


@cache
def has_gpu_driver() -> bool:
    """Return whether AMD's or NVIDIA's driver is installed."""
    try:
        return Path("/dev/kfd").exists() or bool(ctypes.CDLL("nvcuda.dll" if os.name == "nt" else "libcuda.so.1"))
    except OSError:
        return False


@contextmanager
def scratch_folder() -> Iterator[Path]:
    """Give a temporary folder that workers can reach. A cluster shares the working folder, but no machine's /tmp."""
    with tempfile.TemporaryDirectory(prefix=".mastos-", dir=Path.cwd() if current().scheduler else None) as name:
        yield private_folder(Path(name))
