"""Keeping a long run's memory flat, and a short run's start quick."""

import atexit
import ctypes
import gc
import platform
from functools import cache


def release_free_memory() -> None:
    """glibc keeps freed blocks that lie between live ones, so a loop over large arrays would grow slowly."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)


@cache
def collect_old_objects_rarely() -> None:
    """PyTorch, MONAI and MLflow bring a million lasting objects, which Python would search again and again."""
    gc.set_threshold(*gc.get_threshold()[:2], 500)
    atexit.register(gc.freeze)
