"""Settings of the whole process: no telemetry, flat memory in a long run, and a quick start."""

import atexit
import ctypes
import gc
import os
import platform
from functools import cache

_OFF = {
    "DO_NOT_TRACK": "1",
    "DVC_NO_ANALYTICS": "1",
    "GX_ANALYTICS_ENABLED": "false",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_MODEL_CATALOG_URI": "",
    "ORT_DISABLE_TELEMETRY": "1",
}
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


def disable_telemetry() -> None:
    """Turn off the telemetry of DVC, MLflow and the like, in child processes too. Call it before their import."""
    os.environ.update(_OFF)
    # A team that relies on an EC2 instance role sets this to "false".
    os.environ.setdefault("AWS_EC2_METADATA_DISABLED", "true")


def _glibc() -> ctypes.CDLL | None:
    return ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None


def release_free_memory() -> None:
    """Give freed memory back to the system. glibc keeps it, so that a loop over large arrays would slowly grow."""
    if glibc := _glibc():
        glibc.malloc_trim(0)


@cache
def tune_process() -> None:
    """Set up a process that is Mastos's own, such as a command or a worker. Call it before NumPy's import."""
    # PyTorch, MONAI and MLflow bring a million lasting objects, which each full collection would go through.
    gc.set_threshold(20_000, 20, 100)
    atexit.register(gc.freeze)
    # OpenBLAS's threads, one for each core, would spin while others have work.
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "16")
    # Otherwise the arrays of each image go back to the system, and are asked for again, page by page.
    if glibc := _glibc():
        glibc.mallopt(_M_MMAP_THRESHOLD, 2**25)
        glibc.mallopt(_M_TRIM_THRESHOLD, 2**27)
