"""Scanners' own formats, through OpenSlide or, for KFBIO's, through kfbslide, which has the same interface."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

from PIL import Image

from mastos.imaging.slides.source import Box, Level
from mastos.runtime.errors import MachineError
from mastos.runtime.parts import parts_of

T = TypeVar("T")
# OpenSlide has one exception, and much the same words, for a file that is cut short and for a failing disk.
_MAYBE_THE_MACHINE = re.compile(
    r"read error|i/o error|input/output|couldn't (open|read|seek)|allocat|memory", re.IGNORECASE
)


def _read_through(path: Path) -> None:
    """Lets a fault of the storage surface as an OSError."""
    for part in parts_of(path):
        with part.open("rb") as stream:
            while stream.read(2**24):
                pass


class ScannerSource:
    def __init__(self, path: Path, open_handle: Callable[[str], Any]) -> None:
        self.path, self._open = path, open_handle
        self._storage_is_sound = False
        self._handle = handle = self._twice(lambda: open_handle(str(path)))
        self.levels = [
            Level(width, height, downsample)
            for (width, height), downsample in zip(handle.level_dimensions, handle.level_downsamples, strict=True)
        ]
        mpp, bounds = self._numbers("mpp", "x", "y"), self._numbers("bounds", "x", "y", "width", "height")
        self.mpp, self.bounds = (mpp[0], mpp[1]) if mpp else None, Box(*bounds) if bounds else None

    def _numbers(self, group: str, *names: str) -> list[float]:
        stated = [self._handle.properties.get(f"openslide.{group}-{name}") for name in names]
        return [] if None in stated else [float(value) for value in stated]

    def _twice(self, attempt: Callable[[], T]) -> T:
        """A failure counts as damage only if the storage delivers the file, and it then fails again."""
        try:
            return attempt()
        except Exception as error:
            if isinstance(error, MachineError) or not _MAYBE_THE_MACHINE.search(str(error)):
                raise
        if not self._storage_is_sound:
            _read_through(self.path)
            self._storage_is_sound = True
        result = attempt()
        self._storage_is_sound = False
        return result

    def read(self, level: int, x: int, y: int, width: int, height: int) -> Image.Image:
        downsample = self.levels[level].downsample

        def attempt() -> Image.Image:
            try:
                return self._handle.read_region((round(x * downsample), round(y * downsample)), level, (width, height))
            except Exception:
                self._reopen()
                raise

        return self._twice(attempt)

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
