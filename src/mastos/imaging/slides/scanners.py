"""Scanners' own formats, through OpenSlide or, for KFBIO's, through kfbslide, which has the same interface."""

import errno
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

from PIL import Image

from mastos.imaging.slides.source import Box, Level
from mastos.runtime.errors import MachineError

# OpenSlide has one exception for damaged files and for failing disks.
_MACHINE_FAULTS = tuple(os.strerror(code) for code in (errno.EIO, errno.ENOMEM, errno.EMFILE, errno.ESTALE))


class ScannerSource:
    def __init__(self, path: Path, open_handle: Callable[[str], Any]) -> None:
        self.path, self._open = path, open_handle
        self._handle = handle = open_handle(str(path))
        self.levels = [
            Level(width, height, downsample)
            for (width, height), downsample in zip(handle.level_dimensions, handle.level_downsamples, strict=True)
        ]
        mpp, bounds = self._numbers("mpp", "x", "y"), self._numbers("bounds", "x", "y", "width", "height")
        self.mpp, self.bounds = (mpp[0], mpp[1]) if mpp else None, Box(*bounds) if bounds else None

    def _numbers(self, group: str, *names: str) -> list[float]:
        stated = [self._handle.properties.get(f"openslide.{group}-{name}") for name in names]
        return [] if None in stated else [float(value) for value in stated]

    def read(self, level: int, x: int, y: int, width: int, height: int) -> Image.Image:
        downsample = self.levels[level].downsample
        try:
            return self._handle.read_region((round(x * downsample), round(y * downsample)), level, (width, height))
        except Exception as error:
            if any(fault in str(error) for fault in _MACHINE_FAULTS):
                raise MachineError(f"{self.path} could not be read ({error}). Check the storage.") from error
            self._reopen()
            raise

    def _reopen(self) -> None:
        """After one error, an OpenSlide handle fails every later call."""
        try:
            spent, self._handle = self._handle, self._open(str(self.path))
        except Exception as error:
            raise MachineError(f"{self.path} no longer opens ({error}). Check the storage.") from error
        spent.close()

    def close(self) -> None:
        self._handle.close()


def open_kfb(path: Path) -> ScannerSource:
    try:
        import kfbslide
    except ImportError:
        raise MachineError(f"{path} needs the KFBIO reader. Install Mastos with its `kfb` extra.") from None
    return ScannerSource(path, kfbslide.OpenSlide)
