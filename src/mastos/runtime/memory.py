"""Keeping a long run's memory flat."""

import ctypes
import platform


def release_free_memory() -> None:
    """glibc keeps freed blocks that lie between live ones, so a loop over large arrays would grow slowly."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)
