"""From a box or a seed point to a lesion mask."""

import heapq
import math

import numpy as np
from scipy import ndimage
from skimage.filters import threshold_otsu
from skimage.morphology import convex_hull_image
from skimage.transform import resize

from mastos.core.arrays import Bools, Floats
from mastos.core.errors import bad_input
from mastos.core.raster import Spacing, extent_of, filled
from mastos.mammography.images.mammogram import Mammogram
from mastos.mammography.lesions.contour import trace_contour
from mastos.mammography.settings import SegmentationSettings

Box = tuple[float, float, float, float]
"""x, y of the top left corner, then width and height, in pixels."""
Point = tuple[float, float]
Window = tuple[slice, slice]

_SMALLEST_SIDE_PX = 4
_GROWING_MM = 0.2
_LARGEST_CALCIFICATION_MM = 1.5
_CLUSTER_GAP_MM = 5.0
# Plain tissue often has one or two specks that stand out.
_FEWEST_CALCIFICATIONS = 3
_STRAY_SHARE = 0.02


def segment(
    image: Mammogram,
    settings: SegmentationSettings,
    box: Box | None = None,
    seed: Point | None = None,
    calcification: bool = False,
) -> Bools:
    """Return the lesion as a mask of the whole image. The box, where there is one, bounds it.

    The mask is empty where there is nothing to outline: one grey level, or no cluster of calcifications.
    """
    window = _marked(image, settings, box, seed, calcification)
    crop, mask = image.pixels[window], np.zeros(image.pixels.shape, dtype=bool)
    if np.ptp(crop) == 0:
        return mask
    start = (int(seed[1]) - window[0].start, int(seed[0]) - window[1].start) if seed and not box else None
    if calcification:
        mask[window] = _calcified_region(crop, image.spacing_mm, start)
    elif settings.method == "region_growing":
        mask[window] = _grow_in(crop, image.spacing_mm, start, settings.max_diff)
    else:
        mask[window] = trace_contour(crop) if settings.method == "contour" else _inscribed_ellipse(crop.shape)
    return mask


def ellipse_at(image: Mammogram, settings: SegmentationSettings, box: Box | None, seed: Point | None) -> Bools:
    """Return the ellipse in the box or around the seed point, whatever the image holds there."""
    mask, window = np.zeros(image.pixels.shape, dtype=bool), _marked(image, settings, box, seed, calcification=False)
    mask[window] = _inscribed_ellipse(mask[window].shape)
    return mask


def _marked(
    image: Mammogram, settings: SegmentationSettings, box: Box | None, seed: Point | None, calcification: bool
) -> Window:
    """Return the part of the image in which the lesion is looked for."""
    rows, columns = image.pixels.shape
    if seed and not (0 <= seed[0] < columns and 0 <= seed[1] < rows):
        raise bad_input(f"a seed within {columns} × {rows} px", f"{seed}", "Correct `seed_x` and `seed_y`.")
    if box:
        return _window(box, rows, columns)
    if seed is None:
        raise bad_input("a mask, a box or a seed point", "none", "Give one of them for each image.")
    reach_mm = settings.seed_reach_mm if calcification else _blob_reach_mm(image, seed, settings.seed_reach_mm)
    return _around(image, seed, reach_mm)


def without_strays(mask: Bools, spacing: Spacing) -> Bools:
    """Drop the tiny, distant specks that a slip of the brush leaves. One would stretch the lesion to itself."""
    extent = extent_of(mask)
    parts, count = ndimage.label(mask[extent], np.ones((3, 3)))
    if count == 1:
        return mask
    sizes = np.bincount(parts.ravel())[1:]
    large = np.isin(parts, 1 + np.flatnonzero(sizes >= _STRAY_SHARE * sizes.max()))
    near = ndimage.distance_transform_edt(~large, sampling=spacing) <= _CLUSTER_GAP_MM
    kept = np.zeros_like(mask)
    kept[extent] = np.isin(parts, parts[near & mask[extent]])
    return kept


def _window(box: Box, rows: int, columns: int) -> Window:
    x, y, width, height = box
    top, bottom = max(round(y), 0), min(round(y + height), rows)
    left, right = max(round(x), 0), min(round(x + width), columns)
    if min(bottom - top, right - left) < _SMALLEST_SIDE_PX or (bottom - top) * (right - left) < width * height / 2:
        expected = f"a box of {_SMALLEST_SIDE_PX} px or more a side, within the image's {columns} × {rows} px"
        found = f"x {x:g}, y {y:g}, width {width:g}, height {height:g}"
        raise bad_input(expected, found, "Give the top left corner, width and height in this image's pixels.")
    return slice(top, bottom), slice(left, right)


def _around(image: Mammogram, seed: Point, reach_mm: float) -> Window:
    rows, columns = (
        slice(max(int(centre - reach_mm / step), 0), int(centre + reach_mm / step) + 1)
        for centre, step in zip(seed[::-1], image.spacing_mm, strict=True)
    )
    return rows, columns


def _blob_reach_mm(image: Mammogram, seed: Point, most_mm: float) -> float:
    """Return half the side of a box for the mass at `seed`, from the radius at which it best outshines its rim."""
    radii = np.geomspace(1, most_mm * 1.4, 64)
    angles = np.linspace(0, 2 * np.pi, 48, endpoint=False)[:, None]
    y = seed[1] + np.sin(angles) * radii / image.spacing_mm[0]
    x = seed[0] + np.cos(angles) * radii / image.spacing_mm[1]
    rays = ndimage.map_coordinates(image.pixels, [y, x], order=1, mode="nearest")
    fall = -ndimage.gaussian_filter1d(rays, 6, axis=1, order=1, mode="nearest")
    # A low quartile over the rays ignores the skin line and the pectoral muscle, which cross only some of
    # them. The root favours the mass over the gland around it.
    strength = np.percentile(fall, 25, axis=0) / np.sqrt(radii)
    return float(np.clip(1.5 * radii[strength.argmax()], 2, most_mm))


def _inscribed_ellipse(shape: tuple[int, ...]) -> Bools:
    y, x = ((np.arange(length) + 0.5) / length - 0.5 for length in shape)
    return y[:, None] ** 2 + x**2 <= 0.25


def _grow_in(crop: Floats, spacing: Spacing, start: tuple[int, int] | None, max_diff: float) -> Bools:
    """Grow at one physical resolution, so that MaxDiff means the same on every detector."""
    zooms = [min(step / _GROWING_MM, 1) for step in spacing]
    shape = [max(round(length * zoom), 2) for length, zoom in zip(crop.shape, zooms, strict=True)]
    image = ndimage.gaussian_filter(resize(crop, shape, anti_aliasing=True), 1)
    image = (image - image.min()) / np.ptp(image)
    row, column = np.divide(start, crop.shape) * shape if start else np.divide(shape, 2)
    region = filled(grow_region(image, (int(row), int(column)), max_diff))
    return resize(region.astype(float), crop.shape, order=1) >= 0.5


def grow_region(image: Floats, start: tuple[int, int], max_diff: float) -> Bools:
    """Add the neighbouring pixel nearest to the region's mean, until that one is over `max_diff` away."""
    region, seen = np.zeros(image.shape, dtype=bool), {start}
    # Neighbours darker and brighter than the mean, each heap with its nearest value on top.
    darker: list[tuple[float, tuple[int, int]]] = []
    brighter = [(float(image[start]), start)]
    mean, count = float(image[start]), 0
    while darker or brighter:
        while brighter and brighter[0][0] < mean:
            value, pixel = heapq.heappop(brighter)
            heapq.heappush(darker, (-value, pixel))
        while darker and -darker[0][0] > mean:
            value, pixel = heapq.heappop(darker)
            heapq.heappush(brighter, (-value, pixel))
        below = mean + darker[0][0] if darker else math.inf
        above = brighter[0][0] - mean if brighter else math.inf
        if min(below, above) > max_diff:
            break
        row, column = heapq.heappop(darker if below < above else brighter)[1]
        region[row, column] = True
        count += 1
        mean += (float(image[row, column]) - mean) / count
        for pixel in ((row - 1, column), (row + 1, column), (row, column - 1), (row, column + 1)):
            if pixel not in seen and 0 <= pixel[0] < image.shape[0] and 0 <= pixel[1] < image.shape[1]:
                seen.add(pixel)
                heapq.heappush(brighter, (float(image[pixel]), pixel))
    return region


def _calcified_region(crop: Floats, spacing: Spacing, start: tuple[int, int] | None = None) -> Bools:
    """Return the hull of the calcifications in `crop`, or of the cluster nearest to `start`, if there are enough.

    A top-hat enhances them: it keeps what is bright and small, and removes the tissue under it.
    """
    size = [max(round(_LARGEST_CALCIFICATION_MM / step), 3) for step in spacing]
    enhanced = ndimage.white_tophat(ndimage.gaussian_filter(crop, [0.1 / step for step in spacing]), size)
    level = np.median(enhanced)
    noise = np.percentile(enhanced, 84) - level
    specks = enhanced > max(threshold_otsu(enhanced), level + 5 * noise)
    if not specks.any():
        return specks
    distance, nearest = ndimage.distance_transform_edt(~specks, sampling=spacing, return_indices=True)
    if start:
        clusters = ndimage.label(distance <= _CLUSTER_GAP_MM / 2)[0]
        specks &= clusters == clusters[nearest[0][start], nearest[1][start]]
    if ndimage.label(specks)[1] < _FEWEST_CALCIFICATIONS:
        return np.zeros_like(specks)
    return convex_hull_image(ndimage.distance_transform_edt(~specks, sampling=spacing) <= 0.5)
