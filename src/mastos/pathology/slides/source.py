"""What a slide format must offer. Scale, bounds, transparency and damage are handled once, above it."""

from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np
from PIL import Image

from mastos.core.arrays import Array

FORMATS = "a format that OpenSlide reads, OME-TIFF, TIFF, DICOM WSI, KFB, PNG or JPEG"
NEED_CONVERTING = {
    ".vsi": ("Olympus VSI", "`bioformats2raw`"),
    ".czi": ("Zeiss CZI", "`bioformats2raw`"),
    ".isyntax": ("Philips iSyntax", "`isyntax2raw write_tiles`"),
    ".i2syntax": ("Philips iSyntax", "`isyntax2raw write_tiles`"),
}
"""For each suffix, the format's name and the program that starts its conversion."""
_DIMMEST_GLASS = 0.7


class Box(NamedTuple):
    """A rectangle in pixels, from its top left corner."""

    x: float
    y: float
    width: float
    height: float

    @property
    def size(self) -> tuple[float, float]:
        """The width and the height."""
        return self.width, self.height


@dataclass(frozen=True)
class Level:
    """One image of a slide's pyramid."""

    width: int
    height: int
    downsample: float


def full_scale(sample: Array, stated_depth: int = 16) -> float:
    """Return the 16-bit value that stands for 256. Cameras put 10 to 14 bits in such samples, and seldom say so.

    In brightfield the glass comes near the top of the range, so the depth is the least that holds the sample.
    """
    # Full white may be padding, and a few hot pixels say nothing of the range.
    lit = sample[sample < 2**16 - 1]
    glass = int(np.percentile(lit, 99.9)) if lit.size else 2**16 - 1
    depth = max(8, glass.bit_length())
    # Glass that lies far under the top of every range, as after a flat-field correction, is itself taken for white.
    return 2**depth if depth in (8, stated_depth) or glass >= _DIMMEST_GLASS * 2**depth else glass


def as_bytes(pixels: Array, scale: float) -> Array:
    """Return the pixels in 8 bits, with the value `scale` standing for 256."""
    if pixels.dtype != np.uint8:
        pixels = np.minimum(pixels * np.float32(256 / scale), 255)
    return np.ascontiguousarray(pixels, np.uint8)


class Source(Protocol):
    """A reader of one slide format. Its `levels` start with the finest."""

    levels: list[Level]
    mpp: tuple[float, float] | None = None
    """The scale of level 0 along x and y, as the header states it."""
    bounds: Box | None = None
    """The part of level 0 that was scanned, where the format says."""
    qupath_shows_bounds: bool = False
    """Whether QuPath shows the `bounds` alone, and counts pixels from their corner."""
    profile: bytes | None = None
    """The ICC profile that says what its colours mean."""

    @property
    def reader(self) -> str:
        """The library that has been reading it, in words."""

    def read(self, level: int, x: int, y: int, width: int, height: int) -> Image.Image:
        """Return a box within the level, given in the level's own pixels, as RGB or RGBA."""

    def preview(self, level: int, box: Box, size: tuple[int, int]) -> Image.Image | None:
        """Return a box of the level at `size`, if the reader has a way that is quick, and exact enough for the eye."""
        return None

    def close(self) -> None:
        """Release the file."""
