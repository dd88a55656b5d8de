"""One decoded two-dimensional file, whatever its format."""

import errno
import io
import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import imagecodecs
import numpy as np
from PIL import Image, UnidentifiedImageError
from PIL.ImageFile import ImageFile

from mastos.core.arrays import Array, Bools, Floats
from mastos.core.errors import InputError, MachineError, bad_input
from mastos.core.formats import FORMATS

MOST_PIXELS = 80_000_000
Spacing = tuple[float, float]
"""Millimetres between rows, then between columns."""

_TIFF_PHOTOMETRIC, _WHITE_IS_ZERO = 262, 0


@dataclass(frozen=True)
class Placement:
    """Where a grid of pixels lies, in DICOM's patient coordinates (LPS)."""

    origin_mm: Floats
    """The centre of the first pixel."""
    axes: Floats
    """Two unit vectors: from one row to the next, then from one column to the next."""


UPRIGHT = Placement(np.zeros(3), np.array([[0.0, 1.0, 0.0], [1.0, 0.0, 0.0]]))
"""Where drawing tools put an image that does not say where it lies."""


@dataclass(frozen=True)
class Raster:
    """The pixels of one image, with what its header says about their size and place."""

    pixels: Array
    spacings: tuple[Spacing, ...] = ()
    """Every spacing that the header states, the one that holds at the breast first."""
    placement: Placement | None = None
    orientation: tuple[str, str] | None = None
    """DICOM's Patient Orientation: the patient's direction along a row, then down a column."""
    instance_uid: str | None = None
    doubtful_scale: str = ""
    """Why none of the `spacings` holds at the breast, if that is so."""
    has_burned_in_text: bool = False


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
    """Raise InputError if an image has several frames or too many pixels to decode."""
    if frames > 1:
        raise bad_input("one 2D image", f"a stack of {frames}", "Export the single view.", path)
    if rows * columns > MOST_PIXELS:
        found = f"{columns} × {rows} px"
        raise bad_input(f"at most {MOST_PIXELS:,} pixels", found, "Check the file's header.", path)


def read_picture(path: Path) -> Raster:
    """Read PNG, TIFF, PGM, JPEG or BMP, keeping colour as three channels. Their dpi is no scale, and is ignored."""
    with Image.open(io.BytesIO(path.read_bytes())) as image:
        check_extent(path, image.height, image.width, getattr(image, "n_frames", 1))
        if (deep := deep_channels(image, path)) is not None:
            return Raster(deep[..., :3] if deep.shape[2] > 2 else deep[..., 0])
        return Raster(pixels_of(image))


def deep_channels(image: ImageFile, path: Path) -> Array | None:
    """Return the pixels of a picture with several 16-bit channels, of which Pillow keeps only the upper byte."""
    if len(image.getbands()) > 1 and image.format in ("PNG", "TIFF") and ";16" in str(image.tile[0].args):
        return (imagecodecs.png_decode if image.format == "PNG" else imagecodecs.tiff_decode)(path.read_bytes())
    return None


def pixels_of(image: Image.Image) -> Array:
    """Return grey values, or three channels of colour on black where they are transparent."""
    if image.mode not in ("1", "L", "F") and not image.mode.startswith("I"):
        colour = np.asarray(image.convert("RGBA"))
        return (colour[..., :3] * colour[..., 3:].astype(np.uint16) // max(colour[..., 3].max(), 1)).astype(np.uint8)
    pixels = np.asarray(image)
    # Pillow applies this tag to 8-bit files only.
    if image.mode.startswith("I") and getattr(image, "tag_v2", {}).get(_TIFF_PHOTOMETRIC) == _WHITE_IS_ZERO:
        return pixels.max() - pixels
    return pixels


def read_itk(path: Path) -> Raster:
    """Read a 2D image, or a volume one voxel thick, from NIfTI, NRRD or MetaImage."""
    layers = read_itk_layers(path, most=4)[0]
    pixels = layers.pixels
    return replace(layers, pixels=pixels[0] if len(pixels) == 1 else np.moveaxis(pixels, 0, -1))


def read_itk_layers(path: Path, most: int, as_slices: bool = False) -> tuple[Raster, dict[str, str]]:
    """Return pixels as layers × rows × columns, and the header's own fields.

    The layers are a voxel's components or, with `as_slices`, also whatever lies along further axes.
    """
    import SimpleITK

    reader = SimpleITK.ImageFileReader()
    reader.SetFileName(str(path))
    reader.ReadImageInformation()
    size = reader.GetSize()
    axes = [axis for axis, length in enumerate(size) if length > 1]
    layers = reader.GetNumberOfComponents() * math.prod(size[axis] for axis in axes[2:])
    if len(axes) < 2 or (len(axes) > 2 and not as_slices) or layers > most:
        found = f"{' × '.join(map(str, size))} voxels"
        raise bad_input("one 2D image", found, "Export the single view.", path)
    x, y = axes[:2]
    check_extent(path, size[y], size[x])
    image = reader.Execute()
    pixels = SimpleITK.GetArrayFromImage(image).reshape(-1, size[y], size[x], reader.GetNumberOfComponents())
    direction, origin = np.eye(max(len(size), 3)), np.zeros(max(len(size), 3))
    direction[: len(size), : len(size)] = np.reshape(image.GetDirection(), (len(size), len(size)))
    origin[: len(size)] = image.GetOrigin()
    raster = Raster(
        np.moveaxis(pixels, 3, 0).reshape(-1, size[y], size[x]),
        spacings=((image.GetSpacing()[y], image.GetSpacing()[x]),),
        placement=Placement(origin[:3], direction[:3, [y, x]].T),
    )
    return raster, {name: image.GetMetaData(name) for name in image.GetMetaDataKeys()}


def extent_of(mask: Bools, margins: Sequence[int] = (0, 0)) -> tuple[slice, ...]:
    """Return the rows and columns of the box around a mask that is not empty, with margins as far as they fit."""
    marked = (np.flatnonzero(mask.any(axis=other)) for other in (1, 0))
    return tuple(slice(max(own[0] - by, 0), own[-1] + 1 + by) for own, by in zip(marked, margins, strict=True))


def filled(mask: Bools) -> Bools:
    """Return the mask without its holes, as `ndimage.binary_fill_holes` does, but in one pass."""
    from scipy import ndimage

    pieces = ndimage.label(np.pad(~mask, 1, constant_values=True))[0]
    return pieces[1:-1, 1:-1] != pieces[0, 0]


def outline(mask: Bools, pixel: float = 1) -> Any:
    """Return the mask as polygons with their holes. Its pixels are `pixel` wide."""
    import shapely

    steps = np.diff(np.pad(mask, ((0, 0), (1, 1))).astype(np.int8), axis=1)
    (y, start), (_, end) = np.nonzero(steps > 0), np.nonzero(steps < 0)
    return shapely.union_all(shapely.box(start * pixel, y * pixel, end * pixel, (y + 1) * pixel)).simplify(0)
