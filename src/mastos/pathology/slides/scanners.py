"""Scanners' own formats, through OpenSlide or, for KFBIO's, through kfbslide, which has the same interface."""

import math
import re
import threading
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from PIL import Image, ImageCms, ImageOps

from mastos.core.errors import MachineError
from mastos.core.formats import parts_of
from mastos.pathology.slides.jpeg_tiles import JpegTiles, jpeg_levels
from mastos.pathology.slides.source import Box, Level, Source

T = TypeVar("T")
_LARGEST_PREVIEW = 8192
# OpenSlide has one exception, and much the same words, for a file that is cut short and for a failing disk.
_MAYBE_THE_MACHINE = re.compile(r"(?i)read error|i/o error|input/output|couldn't (open|read|seek)|allocat|memory")


class ScannerSource(Source):
    """A slide behind OpenSlide's interface, which any number of threads may read."""

    def __init__(self, path: Path, open_handle: Callable[[str], Any]) -> None:
        self.path, self._open = path, open_handle
        self._storage_is_sound = False
        handle = self._twice(lambda: open_handle(str(path)))
        self._idle = [handle]
        stated: Any = dict(handle.properties)
        vendor = stated.get("openslide.vendor")
        self._is_plain_tiff = vendor in ("aperio", "generic-tiff")
        self._chosen: dict[int, JpegTiles | None] = {}
        self._choosing = threading.Lock()
        sizes = zip(handle.level_dimensions, handle.level_downsamples, strict=True)
        self.levels = [Level(width, height, downsample) for (width, height), downsample in sizes]
        mpp = [stated.get(f"openslide.mpp-{axis}") for axis in "xy"]
        bounds = [stated.get(f"openslide.bounds-{name}") for name in Box._fields]
        self.mpp = None if None in mpp else (float(mpp[0]), float(mpp[1]))
        self.bounds = None if None in bounds else Box(*map(float, bounds))
        # From 4.0.1 on, OpenSlide gives bounds to other formats with missing tiles too. QuPath shows those whole.
        self.qupath_shows_bounds = vendor in ("mirax", "leica")
        # Most slides have no profile, KFBIO's reader knows of none, and one may not parse.
        with suppress(AttributeError, ImageCms.PyCMSError):
            self.profile = handle.color_profile.tobytes()

    @property
    def reader(self) -> str:
        library = "kfbslide" if self.path.suffix.lower() == ".kfb" else "OpenSlide"
        direct = sorted({tiles.decoder for tiles in self._chosen.values() if tiles})
        return f"{library}, with tiles decoded directly by {' and '.join(direct)}" if direct else library

    def _twice(self, attempt: Callable[[], T]) -> T:
        """Run `attempt`. A failure is damage only if the storage delivers the file, and it then fails again."""
        try:
            return attempt()
        except Exception as error:
            if isinstance(error, MachineError) or not _MAYBE_THE_MACHINE.search(str(error)):
                raise
        if not self._storage_is_sound:
            # Reading every byte lets a fault of the storage surface as an OSError.
            for part in parts_of(self.path):
                with part.open("rb") as stream:
                    while stream.read(2**24):
                        pass
            self._storage_is_sound = True
        result = attempt()
        self._storage_is_sound = False
        return result

    def read(self, level: int, x: int, y: int, width: int, height: int) -> Image.Image:
        if (tiles := self._direct(level)) and (pixels := tiles.read(x, y, width, height)) is not None:
            return Image.fromarray(pixels)
        return self._twice(lambda: self._through_handle(level, x, y, width, height))

    def preview(self, level: int, box: Box, size: tuple[int, int]) -> Image.Image | None:
        stored, shrink = self.levels[level], next(n for n in (8, 4, 2, 1) if n == 1 or n * size[0] <= 1.02 * box.width)
        x, y, width, height = (value / shrink for value in box)
        left, top, right, bottom = math.floor(x), math.floor(y), math.ceil(x + width), math.ceil(y + height)
        stored_size = min(right, stored.width // shrink) - left, min(bottom, stored.height // shrink) - top
        if min(*stored_size, left + 1, top + 1) <= 0 or max(stored_size) > _LARGEST_PREVIEW:
            return None
        if (
            not (tiles := self._direct(level, exact=False))
            or (pixels := tiles.read(left, top, *stored_size, shrink)) is None
        ):
            return None
        image = Image.fromarray(pixels)
        if image.size != (whole := (right - left, bottom - top)):
            image = ImageOps.expand(image, (0, 0, whole[0] - image.width, whole[1] - image.height), "white")
        return image.resize(size, Image.Resampling.BOX, (x - left, y - top, x + width - left, y + height - top))

    def _direct(self, level: int, exact: bool = True) -> JpegTiles | None:
        """Return the level's JPEG tiles. They are `exact` if its downsample is whole: OpenSlide interpolates others."""
        stored = self.levels[level]
        if not self._is_plain_tiff or (exact and not float(stored.downsample).is_integer()):
            return None
        with self._choosing:
            if level not in self._chosen:
                self._chosen[level], tolerance = None, 0 if float(stored.downsample).is_integer() else 2
                # Whatever goes wrong here, OpenSlide will meet too, and say what it is.
                with suppress(Exception):
                    tiles = jpeg_levels(self.path)[stored.width, stored.height]
                    if tiles.agrees_with(
                        lambda *box: np.asarray(self._through_handle(level, *box))[..., :3], tolerance
                    ):
                        self._chosen[level] = tiles
            return self._chosen[level]

    def _through_handle(self, level: int, x: int, y: int, width: int, height: int) -> Image.Image:
        """Read with a handle that no other thread holds, since after one error a handle fails every later call."""
        downsample = self.levels[level].downsample
        try:
            handle = self._idle.pop()
        except IndexError:
            handle = self._reopened()
        try:
            image = handle.read_region((round(x * downsample), round(y * downsample)), level, (width, height))
        except Exception:
            handle.close()
            raise
        self._idle.append(handle)
        return image

    def _reopened(self) -> Any:
        try:
            return self._open(str(self.path))
        except Exception as error:
            raise MachineError(f"{self.path} no longer opens ({error}). Check the storage.") from error

    def close(self) -> None:
        self._chosen.clear()
        while self._idle:
            self._idle.pop().close()


def open_kfb(path: Path) -> ScannerSource:
    """Open a KFBIO slide, which needs the `kfb` extra."""
    try:
        import kfbslide
    except ImportError:
        raise MachineError(f"{path} needs the KFBIO reader. Install Mastos with its `kfb` extra.") from None
    return ScannerSource(path, kfbslide.OpenSlide)
