"""What the synthetic slide cohorts share: staining, and writing a pyramid as a scanner would."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import tifffile
from PIL import Image

from mastos.runtime.arrays import Array

Stain = tuple[float, float, float]
"""The optical density, in red, green and blue, of an amount of 100."""


def stained(first: Array, second: Array, stains: tuple[Stain, Stain], glass: int) -> Image.Image:
    """From two maps of amounts, as bytes. A table of whole numbers gives the same pixels on every processor."""
    amounts = np.arange(256)[:, None] / 100
    density = (amounts * stains[0])[:, None] + (amounts * stains[1])[None, :]
    return Image.fromarray(np.rint(glass * np.exp(-density)).astype(np.uint8)[first, second])


def write_pyramid(path: Path, image: Image.Image, mpp: float, downsamples: Sequence[int] = (1, 4)) -> None:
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
