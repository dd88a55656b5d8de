"""An open slide: any box at any scale, as sRGB on white."""

import copy
import math
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import numpy as np
from PIL import Image

from mastos.core.arrays import Array, Bools
from mastos.core.errors import InputError, bad_input
from mastos.core.progress import note
from mastos.core.raster import decoding
from mastos.pathology.slides.colour import Recolouring, to_srgb
from mastos.pathology.slides.source import Box, Source

_LEVEL_SLACK = 1.02
_MOST_ENLARGEMENT = 1.5
_LANCZOS_REACH = 3
# In pixels of the level that is read.
_LARGEST_READ, _SMALLEST_RETRY = 2048, 128
_MOST_FAILED_READS = 2000
# So that a nucleus on a core's rim is seen whole, with some glass beside it.
_AROUND_A_CORE_UM = 24


@dataclass(frozen=True)
class Overview:
    """The scanned area at low power."""

    pixels: Array
    damaged: Bools
    bounds: Box
    downsample: float
    mpp: float

    def recoloured(self, recolouring: Recolouring) -> Self:
        """Return it as `Slide.recoloured` would give it."""
        return replace(self, pixels=np.asarray(recolouring(Image.fromarray(self.pixels))))


class Slide:
    """An open slide. Boxes are in level-0 pixels, from the corner of the whole image."""

    def __init__(self, path: Path, source: Source, mpp: float) -> None:
        self.path, self.mpp, self._source = path, mpp, source
        self.header_mpp = source.mpp and sum(source.mpp) / 2
        whole = Box(0, 0, source.levels[0].width, source.levels[0].height)
        self.bounds = source.bounds or whole
        """What is read: the scanned area, or one core's part of it."""
        self.qupath_image = self.bounds if source.qupath_shows_bounds else whole
        """What QuPath shows as the image."""
        self.core = ""
        self.is_scan = len(source.levels) > 1
        """Whether it is a scanner's pyramid, and no photograph or screenshot."""
        self._failed_reads = 0
        managed = to_srgb(source.profile) if source.profile else None
        self.recolourings: tuple[Recolouring, ...] = (managed,) if managed else ()
        """What is done to the stored colours, in order. At first it is only what the file's ICC profile asks for."""

    def recoloured(self, recolouring: Recolouring) -> Self:
        """Return the same open slide with one more change of its colours."""
        (other := copy.copy(self)).recolourings = (*self.recolourings, recolouring)
        return other

    def as_stored(self) -> Self:
        """Return the same open slide in the file's own colours, as models from release 0.1.0 know it."""
        (other := copy.copy(self)).recolourings = ()
        return other

    def note_reader(self) -> None:
        """Log which library has read it."""
        note(f"Slide reader: {self._source.reader}.")

    @property
    def corner(self) -> tuple[float, float]:
        """Where the corner of the bounds lies in QuPath's coordinates."""
        return self.bounds.x - self.qupath_image.x, self.bounds.y - self.qupath_image.y

    def narrow_to(self, core: str, extent: tuple[float, float, float, float]) -> None:
        """Read one core as if it were the slide. `extent` is its left, top, right and bottom, as QuPath has them."""
        image, margin = self.qupath_image, _AROUND_A_CORE_UM / self.mpp
        left, top, right, bottom = np.add(extent, (image.x, image.y, image.x, image.y))
        x, y = math.floor(max(left - margin, image.x)), math.floor(max(top - margin, image.y))
        width = math.ceil(min(right + margin, image.x + image.width)) - x
        height = math.ceil(min(bottom + margin, image.y + image.height)) - y
        if min(width, height) < 2 * margin:
            expected = f"the core {core!r} within the slide's {image.width:.0f} × {image.height:.0f} px"
            raise bad_input(expected, "it outside", "Check that the cores belong to this slide.", self.path)
        self.core, self.bounds = core, Box(x, y, width, height)

    def require_detail(self, mpp: float) -> None:
        """Refuse a scan that is too coarse for `mpp`: enlarging it would give a model a blur that it has never seen."""
        if self.mpp > mpp * _MOST_ENLARGEMENT:
            remedy = "Check the scale (the `mpp` column, or --mpp), or scan at a higher power."
            expected = f"{mpp * _MOST_ENLARGEMENT:g} µm/px or finer, to be read at {mpp:g}"
            raise bad_input(expected, f"{self.mpp:.4g}", remedy, self.path)

    def read(self, box: Box, size: tuple[int, int]) -> Array | None:
        """Return the box resampled to `size` (width, height), or None where the file is damaged."""
        return self._try(self._level_for(box.width / size[0]), box, size, sharp=True)

    def overview(self, mpp: float) -> Overview:
        """Return the scanned area at `mpp`, or at the slide's own scale if that is coarser."""
        downsample = max(1.0, mpp / self.mpp)
        pixels, damaged = self.salvage((0, 0), self.size_at(downsample), downsample, sharp=False)
        return Overview(pixels, damaged, self.bounds, downsample, self.mpp * downsample)

    def size_at(self, downsample: float) -> tuple[int, int]:
        """Return the width and height of the scanned area at `downsample`."""
        return math.ceil(self.bounds.width / downsample - 1e-6), math.ceil(self.bounds.height / downsample - 1e-6)

    def salvage(
        self, corner: tuple[int, int], size: tuple[int, int], downsample: float, sharp: bool = True
    ) -> tuple[Array, Bools]:
        """Return a window of the scanned area at `downsample`, and a mask of its damaged parts, which are white.

        It is read in pieces, so that neither a missing pyramid nor a damaged tile costs the whole.
        """
        pixels, damaged = np.full((*size[::-1], 3), 255, np.uint8), np.zeros(size[::-1], bool)
        waiting = [(self._level_for(downsample), 0, 0, *size)]
        while waiting:
            level, x, y, w, h = waiting.pop()
            left, top = self.bounds.x + (corner[0] + x) * downsample, self.bounds.y + (corner[1] + y) * downsample
            box = Box(left, top, w * downsample, h * downsample)
            side, single = max(box.size) / self._source.levels[level].downsample, max(w, h) == 1
            if (side <= _LARGEST_READ or single) and (piece := self._try(level, box, (w, h), sharp)) is not None:
                pixels[y : y + h, x : x + w] = piece
            elif side > _SMALLEST_RETRY and not single:
                across, down = (w // 2, 0) if w >= h else (0, h // 2)
                waiting += [(level, x + across, y + down, w - across, h - down), (level, x, y, across or w, down or h)]
            elif level:
                waiting.append((level - 1, x, y, w, h))
            else:
                damaged[y : y + h, x : x + w] = True
        return pixels, damaged

    def preview(self, corner: tuple[int, int], size: tuple[int, int], downsample: int) -> Image.Image:
        """Return the window of `salvage` for a screen. It is quicker but a few grey levels off, so no model sees it."""
        level = self._level_for(downsample)
        box = np.array([*np.add(self.bounds[:2], np.multiply(corner, downsample)), *np.multiply(size, downsample)])
        picture = self._source.preview(level, Box(*(box / self._source.levels[level].downsample).tolist()), size)
        if picture is None:
            return Image.fromarray(self.salvage(corner, size, downsample, sharp=False)[0])
        return self._recolour(picture)

    def _recolour(self, picture: Image.Image) -> Image.Image:
        for recolouring in self.recolourings:
            picture = recolouring(picture)
        return picture

    def _level_for(self, downsample: float) -> int:
        coarsest = downsample * _LEVEL_SLACK
        return max((n for n, level in enumerate(self._source.levels) if level.downsample <= coarsest), default=0)

    def _try(self, level: int, box: Box, size: tuple[int, int], sharp: bool) -> Array | None:
        try:
            with decoding(self.path):
                return self._resampled(level, box, size, sharp)
        except InputError as error:
            self._failed_reads += 1
            if self._failed_reads > _MOST_FAILED_READS:
                found = f"damage throughout: {error.problems[0].found}"
                raise bad_input("a readable slide", found, "Copy or scan it again.", self.path) from error
            return None

    def _resampled(self, level: int, box: Box, size: tuple[int, int], sharp: bool) -> Array:
        stored = self._source.levels[level]
        x, y, width, height = (value / stored.downsample for value in box)
        scale = width / size[0]
        # Whole pixels are averaged, as scanners make their pyramids. Lanczos needs the pixels around the box.
        averages = not sharp or all(float(value).is_integer() for value in (x, y, scale))
        margin = 0 if averages else math.ceil(_LANCZOS_REACH * max(scale, 1))
        left, top = math.floor(x) - margin, math.floor(y) - margin
        right, bottom = math.ceil(x + width) + margin, math.ceil(y + height) + margin
        x0, y0, x1, y1 = max(left, 0), max(top, 0), min(right, stored.width), min(bottom, stored.height)
        piece = self._source.read(level, x0, y0, x1 - x0, y1 - y0) if x0 < x1 and y0 < y1 else None
        if piece and piece.mode == "RGB" and piece.size == (right - left, bottom - top):
            canvas = piece
        else:
            canvas = Image.new("RGB", (right - left, bottom - top), "white")
            if piece:
                canvas.paste(piece, (x0 - left, y0 - top), piece if piece.mode == "RGBA" else None)
        within = (x - left, y - top, min(x + width - left, canvas.width), min(y + height - top, canvas.height))
        picture = canvas.resize(size, Image.Resampling.BOX if averages else Image.Resampling.LANCZOS, within)
        return np.asarray(self._recolour(picture))
