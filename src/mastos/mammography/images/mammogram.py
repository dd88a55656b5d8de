"""Reading a mammogram, with its scale."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from mastos.core.arrays import Floats
from mastos.core.errors import bad_input, require_file
from mastos.core.formats import STATED_SPACING_MM, is_dicom, is_itk
from mastos.core.raster import Raster, Spacing, decoding, read_itk, read_picture
from mastos.mammography.images.breast import Breast, find_breast
from mastos.mammography.images.dicom import read_dicom

# Stops short of 1 mm, which is what writers put in a header when they know no scale.
_HEADER_SPACING_MM = (0.01, 0.9)
_STATE_SCALE = "State the pixel size in mm, in the `spacing_mm` column or with --spacing-mm."
_JPEG_CHROMA_NOISE = 4
BURNED_IN = "text is burned into the image, so its pictures are left blank"


@dataclass(frozen=True)
class Mammogram:
    """A mammogram whose pixels run from 0 to 1, dense tissue bright, with its scale and its file's raster."""

    pixels: Floats
    spacing_mm: Spacing
    source: Raster
    black: float = 0
    """The level of the file's own zero, which is under 0 if no pixel is that dark."""

    @cached_property
    def breast(self) -> Breast:
        """Where the breast lies."""
        return find_breast(self.pixels, self.spacing_mm)

    @property
    def flags(self) -> list[str]:
        """The warnings that go with any result from this image."""
        flags = [BURNED_IN] if self.source.has_burned_in_text else []
        if self.source.spacings and not self.source.doubtful_scale:
            header, (low, high) = self.source.spacings[0], _HEADER_SPACING_MM
            if low <= min(header) <= max(header) <= high and not np.allclose(self.spacing_mm, header, rtol=0.05):
                flags.append(f"measured at the stated {self.spacing_mm[1]:g} mm, where the header has {header[1]:.3g}")
        return flags


def read_mammogram(path: Path, spacing_mm: Spacing | None = None) -> Mammogram:
    """Read a mammogram in any supported format. A stated spacing takes the place of the header's."""
    require_file(path)
    with decoding(path):
        raster = read_dicom(path) if is_dicom(path) else read_itk(path) if is_itk(path) else read_picture(path)
    pixels = raster.pixels
    if pixels.ndim == 3:
        if np.ptp(pixels[..., :3], axis=2).max() > _JPEG_CHROMA_NOISE:
            raise bad_input("a grey image", "colour", "Export the mammogram without colour or markings.", path)
        pixels = pixels[..., 1]
    low, high = np.float32(pixels.min()), np.float32(pixels.max())
    if not np.isfinite(high - low) or low == high:
        found = "one grey level" if low == high else "pixels that are not numbers"
        raise bad_input("a mammogram", found, "Export it again.", path)
    black = min(float(-low / (high - low)), 0.0)
    levels = np.subtract(pixels, low, dtype=np.float32)
    return Mammogram(np.divide(levels, high - low, out=levels), _scale(path, raster, spacing_mm), raster, black)


def _scale(path: Path, raster: Raster, stated: Spacing | None) -> Spacing:
    if not stated and (not raster.spacings or raster.doubtful_scale):
        found = raster.doubtful_scale or "none in the file"
        raise bad_input("a pixel spacing at the breast", found, _STATE_SCALE, path)
    spacing, (low, high) = (stated, STATED_SPACING_MM) if stated else (raster.spacings[0], _HEADER_SPACING_MM)
    if not all(low <= step <= high for step in spacing):
        found = f"{spacing[1]:g} × {spacing[0]:g} mm {'stated' if stated else 'in the header'}"
        raise bad_input(f"a pixel spacing of {low:g} to {high:g} mm", found, _STATE_SCALE, path)
    return spacing
