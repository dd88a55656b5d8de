"""Reading a mammogram, with its scale, and a mask that belongs to it."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image

from mastos.imaging.dicom import read_dicom, read_dicom_mask
from mastos.imaging.formats import STATED_SPACING_MM, is_dicom, is_itk
from mastos.imaging.raster import Raster, Spacing, decoding, read_itk, read_picture
from mastos.runtime.arrays import Bools, Floats
from mastos.runtime.errors import bad_input, require_file

# Stops short of 1 mm, which is what writers put in a header when they know no scale.
_HEADER_SPACING_MM = (0.01, 0.9)
_STATE_SCALE = "State the pixel size in mm, in the `spacing_mm` column or with --spacing-mm."
_JPEG_CHROMA_NOISE = 4


@dataclass(frozen=True)
class Mammogram:
    pixels: Floats
    """From 0 to 1 over the whole image, dense tissue bright."""
    spacing_mm: Spacing
    source: Raster

    @property
    def background(self) -> float:
        """The share of the image that is dark. A whole mammogram has much, and other pictures seldom do."""
        coarse = np.asarray(Image.fromarray(self.pixels).resize((128, 128), Image.Resampling.BOX))
        low, high = np.percentile(coarse, [1, 99])
        return float((coarse < low + 0.1 * (high - low)).mean())


def read_mammogram(path: Path, spacing_mm: Spacing | None = None) -> Mammogram:
    """Read any supported format. A stated spacing outranks the header's."""
    require_file(path)
    with decoding(path):
        raster = read_dicom(path) if is_dicom(path) else read_itk(path) if is_itk(path) else read_picture(path)
    pixels = raster.pixels
    if pixels.ndim == 3:
        if np.ptp(pixels[..., :3], axis=2).max() > _JPEG_CHROMA_NOISE:
            raise bad_input("a grey image", "colour", "Export the mammogram without colour or markings.", path)
        pixels = pixels[..., 1]
    pixels = pixels.astype(np.float32)
    low, high = pixels.min(), pixels.max()
    if not np.isfinite(high - low) or low == high:
        found = "one grey level" if low == high else "pixels that are not numbers"
        raise bad_input("a mammogram", found, "Export it again.", path)
    return Mammogram((pixels - low) / (high - low), _scale(path, raster, spacing_mm), raster)


def _scale(path: Path, raster: Raster, stated: Spacing | None) -> Spacing:
    if not stated and not raster.spacings:
        raise bad_input("a pixel spacing", "none in the file", _STATE_SCALE, path)
    spacing, (low, high) = (stated, STATED_SPACING_MM) if stated else (raster.spacings[0], _HEADER_SPACING_MM)
    if not all(low <= step <= high for step in spacing):
        found = f"{spacing[1]:g} × {spacing[0]:g} mm {'stated' if stated else 'in the header'}"
        raise bad_input(f"a pixel spacing of {low:g} to {high:g} mm", found, _STATE_SCALE, path)
    return spacing


def read_mask(path: Path, image: Mammogram, segment: int | None = None) -> Bools:
    """Read a two-valued mask or DICOM SEG that lies on the image's grid."""
    require_file(path)
    with decoding(path):
        if is_dicom(path):
            raster = read_dicom_mask(path, image.source.instance_uid, segment)
        elif segment is not None:
            raise bad_input("a DICOM SEG, as a segment is named", "another format", "Leave the segment out.", path)
        else:
            raster = read_itk(path) if is_itk(path) else read_picture(path)
    values = raster.pixels.max(axis=2) if raster.pixels.ndim == 3 else raster.pixels
    if mismatch := _geometry_mismatch(values.shape, raster, image):
        raise bad_input(*mismatch, "Draw or export the mask on the mammogram's own grid.", path)
    mask = values != 0
    if not mask.any():
        raise bad_input("a mask that marks a lesion", "an empty one", "Draw the lesion, or give a box.", path)
    if len(levels := np.unique(values[mask])) > 1:
        remedy = "Save one lesion a mask, as 0 and 1 or 0 and 255, in a lossless format."
        raise bad_input("a mask of two values", f"{len(levels) + 1} values", remedy, path)
    if mask[[0, 0, -1, -1], [0, -1, 0, -1]].all():
        remedy = "Save the lesion as non-zero and its background as 0."
        raise bad_input("a lesion on a background of 0", "all four corners marked", remedy, path)
    return mask


def _geometry_mismatch(shape: tuple[int, ...], mask: Raster, image: Mammogram) -> tuple[str, str] | None:
    source, (rows, columns) = image.source, image.pixels.shape
    if shape != (rows, columns):
        return f"a mask of {columns} × {rows} px, like its image", f"{shape[1]} × {shape[0]} px"
    # Drawing tools copy any one of the image's spacing tags, or write 1 mm when they see none.
    allowed = (image.spacing_mm, *source.spacings, *([(1.0, 1.0)] if source.origin is None else []))
    if mask.spacings and not any(np.allclose(mask.spacings[0], other, rtol=0.01) for other in allowed):
        return f"a mask at its image's {image.spacing_mm[1]:g} mm", f"{mask.spacings[0][1]:g} mm"
    # On an image without axes, tools write the identity: in DICOM's convention, or negated in NIfTI's.
    upright = tuple(np.sign(mask.direction[0] or 1) * np.array([1, 0, 0, 1])) if mask.direction else None
    for name, own, wanted, slack in (
        ("origin", mask.origin, source.origin, min(image.spacing_mm) / 2),
        ("direction", mask.direction, source.direction or upright, 1e-3),
    ):
        if own and wanted and not np.allclose(own, wanted, rtol=0, atol=slack):
            return f"a mask with its image's {name} {np.round(wanted, 3)}", f"{np.round(own, 3)}"
    return None
