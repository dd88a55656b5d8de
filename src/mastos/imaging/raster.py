"""One decoded two-dimensional file, whatever its format."""

import errno
import io
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import imagecodecs
import numpy as np
import SimpleITK
from PIL import Image, UnidentifiedImageError

from mastos.imaging.formats import FORMATS
from mastos.runtime.arrays import Array
from mastos.runtime.errors import InputError, MachineError, bad_input

MOST_PIXELS = 80_000_000
Spacing = tuple[float, float]
"""Millimetres between rows, then between columns."""

_TIFF_PHOTOMETRIC, _WHITE_IS_ZERO = 262, 0


@dataclass(frozen=True)
class Raster:
    pixels: Array
    spacings: tuple[Spacing, ...] = ()
    """Every spacing that the header states, the one that holds at the breast first."""
    origin: tuple[float, ...] | None = None
    direction: tuple[float, ...] | None = None
    instance_uid: str | None = None


@contextmanager
def decoding(path: Path, expected: str = f"an image ({FORMATS})") -> Iterator[None]:
    """Turn whatever a decoder raises on damaged bytes into bad input. Faults of the machine pass through."""
    try:
        yield
    except (InputError, MachineError, MemoryError):
        raise
    except Exception as error:
        if isinstance(error, OSError) and error.errno not in (None, errno.EINVAL):
            raise
        if isinstance(error, UnidentifiedImageError):
            found = "an empty file" if path.stat().st_size == 0 else "no known format"
        else:
            detail = (str(error).strip().splitlines() or [type(error).__name__])[-1].strip()
            found = f"a file that does not decode ({detail[:160]})"
        raise bad_input(expected, found, "Export or copy it again.", path) from error


def check_extent(path: Path, rows: int, columns: int, frames: int = 1) -> None:
    if frames > 1:
        raise bad_input("one 2D image", f"a stack of {frames}", "Export the single view.", path)
    if rows * columns > MOST_PIXELS:
        found = f"{columns} × {rows} px"
        raise bad_input(f"at most {MOST_PIXELS:,} pixels", found, "Check the file's header.", path)


def read_picture(path: Path) -> Raster:
    """PNG, TIFF, PGM, JPEG or BMP; colour stays as three channels. Their dpi is no scale, and is ignored."""
    content = path.read_bytes()
    with Image.open(io.BytesIO(content)) as image:
        check_extent(path, image.height, image.width, getattr(image, "n_frames", 1))
        # Pillow keeps only the upper byte of 16-bit channels.
        if len(image.getbands()) > 1 and image.format in ("PNG", "TIFF") and ";16" in str(image.tile[0].args):
            deep = (imagecodecs.png_decode if image.format == "PNG" else imagecodecs.tiff_decode)(content)
            return Raster(deep[..., :3] if deep.shape[2] > 2 else deep[..., 0])
        if image.mode not in ("1", "L", "F") and not image.mode.startswith("I"):
            colour = np.asarray(image.convert("RGBA"))
            return Raster(colour[..., :3] * (colour[..., 3:] > 0))
        pixels = np.asarray(image)
        # Pillow applies this tag to 8-bit files only.
        if image.mode.startswith("I") and getattr(image, "tag_v2", {}).get(_TIFF_PHOTOMETRIC) == _WHITE_IS_ZERO:
            pixels = pixels.max() - pixels
        return Raster(pixels)


def read_itk(path: Path) -> Raster:
    """NIfTI or NRRD: a 2D image, or a volume one voxel thick."""
    reader = SimpleITK.ImageFileReader()
    reader.SetFileName(str(path))
    reader.ReadImageInformation()
    size = reader.GetSize()
    axes = [axis for axis, length in enumerate(size) if length > 1]
    if len(axes) != 2:
        found = f"{' × '.join(map(str, size))} voxels"
        raise bad_input("one 2D image", found, "Export the single view.", path)
    x, y = axes
    check_extent(path, size[y], size[x])
    image = reader.Execute()
    direction = np.reshape(image.GetDirection(), (len(size), len(size)))
    return Raster(
        SimpleITK.GetArrayFromImage(image).squeeze(),
        spacings=((image.GetSpacing()[y], image.GetSpacing()[x]),),
        origin=image.GetOrigin()[:2],
        direction=tuple(direction[:2, axes].ravel()),
    )
