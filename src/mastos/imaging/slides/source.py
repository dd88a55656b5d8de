"""What a slide format must offer. Scale, bounds, transparency and damage are handled once, above it."""

from dataclasses import dataclass
from typing import NamedTuple, Protocol

from PIL import Image

FORMATS = "a format that OpenSlide reads, OME-TIFF, TIFF, DICOM WSI, KFB, PNG or JPEG"


class Box(NamedTuple):
    x: float
    y: float
    width: float
    height: float


@dataclass(frozen=True)
class Level:
    width: int
    height: int
    downsample: float


class Source(Protocol):
    levels: list[Level]
    """The finest first."""
    mpp: tuple[float, float] | None
    """Of level 0, along x and y, as the header states it."""
    bounds: Box | None
    """The part of level 0 that was scanned, where the format says."""

    def read(self, level: int, x: int, y: int, width: int, height: int) -> Image.Image:
        """RGB or RGBA, for a box within the level, in the level's own pixels."""

    def close(self) -> None: ...
