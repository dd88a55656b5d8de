"""A mammogram as `mastos view` and its reports show it."""

from pathlib import Path

import numpy as np
from PIL import Image
from scipy import ndimage

from mastos.core.arrays import Bools
from mastos.mammography.images.mammogram import read_mammogram
from mastos.mammography.inputs import lesion_arguments
from mastos.mammography.lesions.patch import Patch
from mastos.mammography.lesions.pictures import draw_overlay
from mastos.view.images import TiledImage, Window, cut, in_window

AROUND_MM, _RIM_MM = 15, 4
Box = tuple[int, int, int, int]
"""Left, top, right and bottom, in pixels."""


class Film(TiledImage):
    """A mammogram in all its grey levels, which each tile brings to those of a screen."""

    def __init__(self, path: Path, row: dict[str, str]) -> None:
        image = read_mammogram(path, lesion_arguments(row)["spacing_mm"])
        self.greys = Image.fromarray(image.pixels)
        self.window: Window = (0, float(np.percentile(image.pixels[::4, ::4], 99.99)) or 1)
        """The window of the whole breast. The brightest few pixels are most often a marker."""
        self.spacing_mm, self.has_burned_in_text = image.spacing_mm, image.source.has_burned_in_text
        self.size, self.mpp = self.greys.size, 1000 * self.spacing_mm[1]

    def read(self, corner: tuple[int, int], size: tuple[int, int], scale: int) -> Image.Image:
        return cut(self.greys, corner, size, scale)

    def around(self, mask: Bools, margin_mm: float = AROUND_MM) -> Box:
        """Return the box of a lesion with its surroundings."""
        ((rows, columns),) = ndimage.find_objects(mask.view(np.uint8))
        down, across = np.divide(margin_mm, self.spacing_mm)
        box = (columns.start - across, rows.start - down, columns.stop + across, rows.stop + down)
        return tuple(np.clip(box, 0, (*self.size, *self.size)).astype(int).tolist())

    def window_of(self, mask: Bools) -> Window:
        """Return the window that spreads the greys of a lesion and its rim over the screen's.

        Fat or air further off has no say, or a lesion in dense tissue would be a white patch.
        """
        left, top, right, bottom = box = self.around(mask, _RIM_MM)
        greys, inside = np.asarray(self.greys.crop(box)), mask[top:bottom, left:right]
        low, high = min(np.percentile(greys[inside], 5), np.percentile(greys, 25)), np.percentile(greys, 99.5)
        # Some room on both sides, so that neither the rim is black nor the lesion white.
        return (float(low - 0.5 * (high - low)), float(high + 0.1 * (high - low))) if high > low else self.window

    def picture(self, mask: Bools, box: Box, window: Window, side_px: int) -> Image.Image:
        """Return a box with the lesion's outline. It is left blank if the image may show its patient's name."""
        left, top, right, bottom = box
        greys = np.asarray(in_window(self.greys.crop(box), window)) / np.float32(255)
        patch = Patch(greys, mask[top:bottom, left:right], self.spacing_mm[1])
        shown = patch.blanked() if self.has_burned_in_text else patch
        return draw_overlay(shown, stretch=False, side_px=side_px).convert("RGB")
