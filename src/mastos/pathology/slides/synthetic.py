"""What the synthetic slide cohorts share: staining, and writing a pyramid as a scanner would."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import tifffile
from PIL import Image, ImageDraw, ImageFilter

Stain = tuple[float, float, float]
"""The optical density, in red, green and blue, of an amount of 100."""


@dataclass(frozen=True)
class Site:
    """A synthetic laboratory, with its scanner's scale, its two stains and the brightness of its glass."""

    name: str
    patients: int
    mpp: float
    stains: tuple[Stain, Stain]
    glass: int


class Section:
    """A tissue section as the amounts of two stains, drawn in µm."""

    def __init__(self, size_um: tuple[float, float], mpp: float, random: np.random.Generator) -> None:
        self.mpp, self.random = mpp, random
        self.maps = [Image.new("L", (round(size_um[0] / mpp), round(size_um[1] / mpp))) for _ in range(2)]
        self.pens = [ImageDraw.Draw(image) for image in self.maps]

    def blob(self, x: float, y: float, width: float, height: float, amounts: tuple[int, int]) -> None:
        """Draw an ellipse with this centre, these radii and this amount of each stain."""
        box = [round(value / self.mpp) for value in (x - width, y - height, x + width, y + height)]
        for pen, amount in zip(self.pens, amounts, strict=True):
            pen.ellipse(box, fill=amount)

    def stained(self, stains: tuple[Stain, Stain], glass: int) -> Image.Image:
        """Return the section in colour. A table of whole numbers gives the same pixels on every processor."""
        first, second = (np.asarray(image.filter(ImageFilter.BoxBlur(0.4 / self.mpp))) for image in self.maps)
        amounts = np.arange(256)[:, None] / 100
        density = (amounts * stains[0])[:, None] + (amounts * stains[1])[None, :]
        colours = np.rint(glass * np.exp(-density)).astype(np.uint8).reshape(-1, 3)
        return Image.fromarray(colours.take(first.astype(np.uint16) * 256 + second, axis=0))


def write_pyramid(path: Path, image: Image.Image, mpp: float, downsamples: Sequence[int] = (1, 4)) -> None:
    """Write the image as a tiled, pyramidal TIFF that states its scale."""
    with tifffile.TiffWriter(path) as tiff:
        for downsample in downsamples:
            tiff.write(
                np.asarray(image.reduce(downsample)),
                tile=(256, 256),
                compression="jpeg",
                compressionargs={"level": 85},
                resolution=(1e4 / mpp / downsample,) * 2,
                resolutionunit="CENTIMETER",
                subfiletype=int(downsample > 1),
                description="Synthetic",
                metadata=None,
            )
