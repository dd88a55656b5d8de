"""Where the breast lies on a mammogram, apart from the air, the labels and the film's edges."""

from dataclasses import dataclass

import numpy as np
from PIL import Image
from scipy import ndimage

from mastos.core.arrays import Bools, Floats
from mastos.core.raster import Spacing, filled

# The breast is found on pixels of 1 mm, so lengths here are in both.
_FLAT_OVER_MM, _FLAT_WITHIN = 7, 0.015
_BRIGHTEST_AIR, _LEAST_AIR, _LEAST_BRIGHT_AIR = 0.25, 0.03, 0.1
_SKIN_ABOVE_AIR, _MOST_AIR_IN_BREAST = 0.02, 0.08
_THINNEST_MM, _SKIN_MARGIN_MM = 20, 2
_SMALLEST_MM2 = 1500


@dataclass(frozen=True)
class Breast:
    """The breast on a grid of about 1 mm that spans the image. In an image without air, it is everywhere."""

    region: Bools
    air: float | None
    """The grey level of the air around it. A cropped image has none."""
    dense: float
    """The grey level of its dense tissue."""
    is_inverted: bool = False

    def share_of(self, rows: Floats, columns: Floats) -> float:
        """Return the share of these points that lie in the breast. They run from 0 to 1 across the image."""
        height, width = self.region.shape
        down, across = (rows * height).astype(int).clip(0, height - 1), (columns * width).astype(int).clip(0, width - 1)
        return float(self.region[down, across].mean())


def find_breast(pixels: Floats, spacing_mm: Spacing) -> Breast:
    """Return the largest thick object that rises above the air, which is flat and dark."""
    size = np.maximum(np.rint(np.multiply(pixels.shape, spacing_mm)), 1).astype(int)
    coarse = np.asarray(Image.fromarray(pixels).resize((size[1], size[0]), Image.Resampling.BOX))
    smooth = ndimage.uniform_filter(coarse, 3)
    low, high = np.percentile(smooth, [1, 99])
    level = (smooth - low) / max(high - low, 1e-9)
    is_flat = ndimage.morphological_gradient(level, _FLAT_OVER_MM) < _FLAT_WITHIN
    dark, bright = is_flat & (level < _BRIGHTEST_AIR), is_flat & (level > 1 - _BRIGHTEST_AIR)
    # A film may have a wide white border too, but then what stands out from the white includes the dark air.
    negative = _above(1 - level, bright) if bright.mean() > _LEAST_BRIGHT_AIR else None
    if negative is not None and dark[negative].mean() < _MOST_AIR_IN_BREAST:
        return Breast(np.ones_like(dark), None, float(high), is_inverted=True)
    if (region := _above(level, dark)) is None:
        return Breast(np.ones_like(dark), None, float(np.percentile(coarse, 95)))
    return Breast(region, float(np.median(coarse[dark])), float(np.percentile(coarse[region], 95)))


def _above(level: Floats, air: Bools) -> Bools | None:
    """Return the breast that stands in this air, or None if there is too little of either."""
    if air.mean() < _LEAST_AIR:
        return None
    # Black bands that pad the image out are darker than its air, and must not set the air's level.
    on_film = air & (np.ptp(level, axis=0) > _FLAT_WITHIN) & (np.ptp(level, axis=1) > _FLAT_WITHIN)[:, None]
    solid = level > np.percentile(level[on_film if on_film.any() else air], 90) + _SKIN_ABOVE_AIR
    # Labels and the film's edges are thinner than a breast, and so are the bridges that join them to it.
    cores, count = ndimage.label(_depth(solid) > _THINNEST_MM / 2)
    if not count:
        return None
    # A cleavage view shows two breasts.
    sizes = np.bincount(cores.ravel())[1:]
    core = np.isin(cores, 1 + np.flatnonzero(sizes >= sizes.max() / 2))
    body = ndimage.distance_transform_edt(~core) <= _THINNEST_MM / 2 + _SKIN_MARGIN_MM
    return filled(body) if body.sum() >= _SMALLEST_MM2 else None


def _depth(solid: Bools) -> Floats:
    """Return each pixel's distance from the air or from the image's edge."""
    return ndimage.distance_transform_edt(np.pad(solid, 1))[1:-1, 1:-1]
