"""What the browser draws: deep-zoom tiles, and layers in level-0 pixels from the corner of the scanned area."""

import base64
import io
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import shapely
from PIL import Image
from shapely.geometry.base import BaseGeometry

from mastos.core.arrays import Bools
from mastos.core.raster import outline
from mastos.view.sources import Case, Picture

TILE_PX = 512
Layer = dict[str, Any]
"""Its `shapes`, its `labels`, or a picture with its box. It may have a `legend` of colours by name."""
Window = tuple[float, float]
"""The grey levels that are shown as black and as white."""


@dataclass(frozen=True)
class Overlay:
    """A layer that a reviewer can turn on and off. Its `colours` are one for its shapes, or a heat map's scale."""

    title: str
    colours: tuple[str, ...]
    make: Callable[[Case, Picture], Layer]
    changes: bool = False
    """Whether a correction can change it."""
    on: bool = True
    greys: bool = False
    """Whether the image turns grey under it, so that no stain is taken for one of its colours."""


class TiledImage(ABC):
    """An open image, with its width and height in pixels and its µm per pixel."""

    size: tuple[int, int]
    mpp: float

    @abstractmethod
    def read(self, corner: tuple[int, int], size: tuple[int, int], scale: int) -> Image.Image:
        """Return a part of the image made `scale` times smaller. `corner` and `size` are at that scale."""

    def tile(self, halvings: int, column: int, row: int, window: Window = (0, 1)) -> bytes | None:
        """Return a tile as a JPEG, or None beyond the image. The window is for an image of floating-point greys."""
        if halvings > math.ceil(math.log2(max(self.size))):
            return None
        scale, corner = 2**halvings, (column * TILE_PX, row * TILE_PX)
        width, height = (min(TILE_PX, -(-side // scale) - start) for side, start in zip(self.size, corner, strict=True))
        if min(width, height) <= 0:
            return None
        tile = self.read(corner, (width, height), scale)
        return as_jpeg(in_window(tile, window) if tile.mode == "F" else tile)


def as_jpeg(image: Image.Image) -> bytes:
    """Return an image as a JPEG that keeps its colours' detail."""
    image.save(stream := io.BytesIO(), "JPEG", quality=90, subsampling=0)
    return stream.getvalue()


def in_window(greys: Image.Image, window: Window) -> Image.Image:
    """Return floating-point greys in the 256 levels of a screen."""
    low, high = window
    levels = (np.asarray(greys) - low) * (255 / max(high - low, 1e-6))
    return Image.fromarray(levels.clip(0, 255).round().astype(np.uint8))


def cut(whole: Image.Image, corner: tuple[int, int], size: tuple[int, int], scale: int) -> Image.Image:
    """Return what `TiledImage.read` does, for an image in memory."""
    x, y = (start * scale for start in corner)
    return whole.reduce(scale, (x, y, min(x + size[0] * scale, whole.width), min(y + size[1] * scale, whole.height)))


def css_colour(rgb: Iterable[int]) -> str:
    """Return a colour as a browser takes it."""
    return "#{:02x}{:02x}{:02x}".format(*rgb)


def shape(area: BaseGeometry, **more: Any) -> dict[str, Any]:
    """Return an area as one of a layer's `shapes`. It may have a `label`, a `colour`, a `wash` and a `dash`."""
    rings = shapely.get_rings(shapely.get_parts(area))
    return {"rings": [shapely.get_coordinates(ring).round(1).tolist() for ring in rings], **more}


def mask_shapes(mask: Bools | None, pixel: float, **more: Any) -> list[dict[str, Any]]:
    """Return the outline of a mask, if it has any. Each of its pixels is `pixel` of the image's wide."""
    return [] if mask is None or not mask.any() else [shape(outline(mask, pixel).simplify(0.75 * pixel), **more)]


def picture_layer(image: Image.Image, box: tuple[float, ...], smooth: bool) -> Layer:
    """Return a layer that stretches an image over a box of left, top, width and height."""
    image.save(stream := io.BytesIO(), "PNG", compress_level=1)
    encoded = base64.b64encode(stream.getvalue()).decode()
    return {"picture": f"data:image/png;base64,{encoded}", "box": box, "smooth": smooth}
