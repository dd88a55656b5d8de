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


def disable_telemetry() -> None:
    """Turn off the telemetry of DVC, MLflow and the like, in child processes too. Call it before their import."""
    os.environ.update(_OFF)
    # A team that relies on an EC2 instance role sets this to "false".
    os.environ.setdefault("AWS_EC2_METADATA_DISABLED", "true")


def release_free_memory() -> None:
    """Give freed memory back to the system. glibc keeps it, so that a loop over large arrays would slowly grow."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)


@cache
def collect_old_objects_rarely() -> None:
    """Make garbage collections rare, since PyTorch, MONAI and MLflow bring a million lasting objects."""
    gc.set_threshold(20_000, 20, 100)
    atexit.register(gc.freeze)
