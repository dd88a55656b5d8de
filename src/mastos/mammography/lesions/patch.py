"""A lesion and its surroundings, cut out and resampled to square pixels of a stated size."""

from dataclasses import dataclass

import numpy as np
import SimpleITK
from PIL import Image
from scipy import ndimage, special

from mastos.core.arrays import Array, Bools, Floats
from mastos.core.errors import bad_input
from mastos.core.raster import MOST_PIXELS, Spacing, extent_of
from mastos.mammography.images.mammogram import Mammogram

_CONTEXT_MM = 10.0
_FEWEST_PIXELS = 9
_SHOWN_MM, _SHOWN_PIXEL_MM = 30.0, 0.25


@dataclass(frozen=True)
class Patch:
    """A lesion in its surroundings. `cut_patch` puts its pixels' 1st and 99th percentiles at 0 and 1."""

    pixels: Floats
    mask: Bools
    pixel_mm: float
    is_blanked: bool = False

    def blanked(self) -> "Patch":
        """Return the outline on black, for the pictures of an image that may show its patient's name."""
        return Patch(np.zeros_like(self.pixels), self.mask, self.pixel_mm, is_blanked=True)

    def signed_distance_mm(self) -> Floats:
        """Return each pixel's distance from the outline, negative inside. The image's edge is no outline."""
        outside = ndimage.distance_transform_edt(~self.mask) - 0.5
        inside = ndimage.distance_transform_edt(self.mask) - 0.5
        return np.where(self.mask, -inside, outside) * self.pixel_mm


def cut_patch(image: Mammogram, mask: Bools, pixel_mm: float) -> Patch:
    """Return the lesion with 10 mm around it, resampled to square pixels of `pixel_mm`."""
    spacing, window = np.array(image.spacing_mm), _around(mask, image.spacing_mm, _CONTEXT_MM)
    pixels, inside = image.pixels[window].astype(np.float32), mask[window].astype(np.float32)
    size = np.maximum(np.rint(spacing * inside.shape / pixel_mm), 1).astype(int)
    if size.prod() > MOST_PIXELS // 4:
        found = f"{inside.shape[1] * spacing[1]:.0f} × {inside.shape[0] * spacing[0]:.0f} mm"
        raise bad_input("a lesion that fits in a breast", found, "Check the mask and the pixel spacing.")
    if (blur := (pixel_mm / spacing - 1) / 2).max() > 0.05:
        # Detail finer than the new pixels would alias.
        for axis, sigma in enumerate(np.maximum(blur, 0.01)):
            pixels = ndimage.correlate1d(pixels, _gaussian(sigma), axis, mode="nearest")
    resampled = _resample(pixels, image.spacing_mm, pixel_mm, size, SimpleITK.sitkBSpline)
    # By the patch alone: a marker or a hot pixel elsewhere on the film must not change the lesion.
    low, high = np.percentile(resampled, [1, 99])
    extent = (high if high > low else resampled.max()) - low
    # Rounded, or float noise would decide the many exact ties of a whole-number reduction.
    lesion = _resample(inside, image.spacing_mm, pixel_mm, size, SimpleITK.sitkLinear).round(6) >= 0.5
    if not _is_measurable(lesion):
        expected = f"a lesion of {_FEWEST_PIXELS} or more pixels at {pixel_mm:g} mm, wider than a line"
        raise bad_input(expected, f"{lesion.sum()} pixels", "Check the mask or box, and the pixel spacing.")
    return Patch((resampled - low) / (extent or 1), lesion, pixel_mm)


def _around(mask: Bools, spacing: Spacing, margin_mm: float) -> tuple[slice, ...]:
    """Return the rows and columns of a mask's box with a margin, as far as the image reaches."""
    return extent_of(mask, np.ceil(margin_mm / np.array(spacing)).astype(int).tolist())


def _gaussian(sigma: float) -> Floats:
    """Return a Gaussian's integral over each pixel. Unlike its samples, that holds for a blur of under a pixel."""
    reach = int(max(4 * sigma, 0.5) + 0.5)
    return np.diff(special.ndtr((np.arange(-reach, reach + 2) - 0.5) / sigma))


def plain_patch(image: Mammogram, mask: Bools) -> Patch:
    """Return a place with 30 mm around it, in the image's own grey levels, to show why it was not measured."""
    spacing, window = np.array(image.spacing_mm), _around(mask, image.spacing_mm, _SHOWN_MM)
    height, width = np.maximum(np.rint(spacing * mask[window].shape / _SHOWN_PIXEL_MM), 1).astype(int)
    pixels, inside = (
        np.asarray(Image.fromarray(own[window].astype(np.float32)).resize((width, height), Image.Resampling.BILINEAR))
        for own in (image.pixels, mask)
    )
    return Patch(pixels, inside >= 0.5, _SHOWN_PIXEL_MM)


def _is_measurable(mask: Bools) -> bool:
    return bool(mask.sum() >= _FEWEST_PIXELS and min(mask.any(axis=0).sum(), mask.any(axis=1).sum()) > 1)


def _resample(values: Array, spacing: Spacing, pixel_mm: float, size: Array, interpolator: int) -> Floats:
    """Return the values on the new grid. Where it is the old one, ITK's last digits decide ties between grey bins."""
    source = SimpleITK.GetImageFromArray(values.astype(np.float64))
    source.SetSpacing(spacing[::-1])
    # The two grids share their centre, so a mirrored breast gives a mirrored patch.
    origin = ((np.array(values.shape) - 1) * spacing - (size - 1) * pixel_mm) / 2
    resampled = SimpleITK.Resample(
        source,
        size[::-1].tolist(),
        interpolator=interpolator,
        outputOrigin=origin[::-1].tolist(),
        outputSpacing=(pixel_mm, pixel_mm),
        useNearestNeighborExtrapolator=True,
    )
    return SimpleITK.GetArrayFromImage(resampled)


def perturb(patch: Patch, by_mm: float) -> list[Patch]:
    """Return the outline as another reader might draw it: larger, smaller, and moved along each diagonal."""
    by_mm = max(by_mm, patch.pixel_mm)
    distance, step = patch.signed_distance_mm(), round(by_mm / patch.pixel_mm)
    masks = [distance <= by_mm, distance <= -by_mm]
    masks += [ndimage.shift(patch.mask, shift, order=0) for shift in ((step, step), (-step, step))]
    return [Patch(patch.pixels, mask if _is_measurable(mask) else patch.mask, patch.pixel_mm) for mask in masks]
