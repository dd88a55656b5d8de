"""Finding what lies on or in a section and is no tissue: ink, folds, rims and captions.

A `density` is against the glass, as red, green and blue × rows × columns.
Colour alone cannot tell a fold from tumour, or a black line from DAB, so each also asks for a shape.
"""

import numpy as np
from PIL import Image
from scipy import ndimage

from mastos.core.arrays import Array, Bools, Floats
from mastos.pathology.slides.colour import WHITE
from mastos.pathology.slides.ink import find_ink
from mastos.pathology.slides.morphology import Components, across, widened
from mastos.pathology.slides.slide import Overview, Slide
from mastos.pathology.slides.stain import densities

PEN, FOLD, BLUR, FRAME = "pen", "fold", "blur", "frame"
BUBBLE, EDGE, CAPTION = "bubble", "coverslip edge", "caption"
_FOLD_MPP = 1.5
# Software draws its letters some 10 to 40 px high, on pictures of up to a few thousand.
_CAPTION_PX, _LARGEST_CAPTIONED_PX = 1200, 8000


def find_artefacts(slide: Slide, overview: Overview, closer: Overview, glass: Floats, eosin: bool) -> dict[str, Bools]:
    """Return the mask of each kind of artefact on the overview. Blur, and folds without eosin, need a closer look."""
    density, is_field = densities(overview.pixels, glass), closer is not overview
    close = densities(closer.pixels, glass) if is_field else density
    found = {FRAME: _eyepiece(close)}
    found[PEN] = find_ink(density * ~_on_overview(overview, found[FRAME]), overview.mpp, eosin)
    found[BUBBLE], found[EDGE] = _rims(close, closer.mpp, is_field)
    if (longest := max(slide.bounds.size)) <= _LARGEST_CAPTIONED_PX and not slide.is_scan:
        found[CAPTION] = _captions(slide.overview(slide.mpp * longest / _CAPTION_PX).pixels)
        if is_field:
            # A straight black line across a photograph is its scale bar.
            found[CAPTION] = _on_overview(overview, found[CAPTION]) | _on_overview(overview, found.pop(EDGE))
    if eosin:
        found[FOLD] = _folds_at_low_power(density, overview.mpp)
    return {name: _on_overview(overview, mask) for name, mask in found.items()}


def _on_overview(overview: Overview, mask: Array) -> Bools:
    """Return a mask of the scanned area in the overview's pixels."""
    if mask.shape == overview.damaged.shape:
        return mask
    picture = Image.fromarray(mask * np.uint8(255))
    return np.asarray(picture.resize(overview.damaged.shape[::-1], Image.Resampling.BOX)) > 50


def _folds_at_low_power(density: Floats, mpp: float) -> Bools:
    """Find folds in H&E: long bands with at least twice the tissue of both sides, and so more of both stains."""
    floors = [ndimage.grey_opening(ndimage.uniform_filter(own, 2), across(24, mpp)) for own in density[:2]]
    red, green = floors
    red_beside, green_beside = (
        ndimage.grey_opening(ndimage.uniform_filter(own, 5), across(300, mpp)) for own in floors
    )
    doubled = (green > 1.8 * green_beside) & (red > 1.6 * red_beside) & (green - green_beside > 0.35)
    pieces = Components.of(doubled & (green_beside > 0.12))
    is_band = (pieces.length * mpp > 400) & (pieces.length**2 > 7 * pieces.area)
    # Nests of tumour and stroma between fat are ragged, where a fold has two plain sides.
    is_band &= pieces.area < 1.5 * pieces.length * pieces.thickness
    return widened(pieces.where(is_band), across(24, mpp))


def folds_between_nuclei(pixels: Array, mpp: float) -> Bools:
    """Find folds in a close, white-balanced view of immunohistochemistry, as a coarser mask that spans it.

    They are bands in which even the gaps between nuclei are dark.
    """
    step = max(1, round(_FOLD_MPP / mpp))
    density, mpp = densities(np.asarray(Image.fromarray(pixels).reduce(step)), np.full(3, WHITE)), step * mpp
    gaps = ndimage.grey_opening(ndimage.uniform_filter(density.min(axis=0), 2), across(11, mpp))
    widest = min(across(150, mpp), max(across(75, mpp), min(gaps.shape) // 3))
    excess = gaps - ndimage.grey_opening(gaps, widest)
    pieces = Components.of(excess > 0.1)
    # A small field cuts a fold short.
    is_long = pieces.length * mpp > np.clip(0.8 * max(gaps.shape) * mpp, 70, 170)
    crosses = (pieces.height == gaps.shape[0]) | (pieces.breadth == gaps.shape[1])
    is_long &= crosses | (pieces.length**2 > 3 * pieces.area)
    # Crowded tumour is dark between its nuclei too, but in a net of thin strands.
    is_plain = (pieces.area < 1.7 * pieces.length * pieces.thickness) & (pieces.share_of(excess > 0.13) > 0.75)
    is_band = is_long & (pieces.thickness * mpp > np.where(is_plain, 11, 15.5))
    # A clump of positive nuclei has no gaps at all.
    is_band &= (pieces.share_of(excess > 0.13) > 0.6) & (pieces.share_of(gaps > 0.9) < 0.5)
    return widened(pieces.where(is_band), across(8, mpp))


def _rims(density: Floats, mpp: float, is_close: bool) -> tuple[Bools, Bools]:
    """Find grey lines that are too long and too regular for tissue. Return the curved ones, and the straight ones."""
    least, most = density.min(axis=0), density.max(axis=0)
    if is_close:
        grey, shortest, thickest = (least > 0.7) & (least > 0.8 * most), 45 / mpp, 9 / mpp
    else:
        shortest, thickest = max(800 / mpp, 40), across(240, mpp)
        ridge, in_colour = (own - ndimage.grey_opening(own, thickest) for own in (least, most))
        # On stained tissue, a line must be darker to stand out.
        grey = (ridge > np.where(least > 0.7 * most, 0.12, 0.4)) & (ridge > 0.65 * in_colour)
    pieces = Components.of(grey)
    curved, straight = np.zeros((2, len(pieces.area)), bool)
    is_line = (pieces.length > shortest) & (pieces.thickness < thickest) & (pieces.length > 9 * pieces.thickness)
    boxes = ndimage.find_objects(pieces.labels) if is_line.any() else []
    for number in np.flatnonzero(is_line):
        points = np.argwhere(pieces.labels[boxes[number - 1]] == number)
        points = (points - points.mean(axis=0)) / pieces.length[number]
        if _distance_from_conic(points) < max(0.5 * pieces.thickness[number] / pieces.length[number], 0.012):
            least_spread, most_spread = np.linalg.eigvalsh(np.cov(points.T))
            (curved if least_spread > 0.03 * most_spread else straight)[number] = True
    return widened(pieces.where(curved), 3), widened(pieces.where(straight), 3)


def _distance_from_conic(points: Floats) -> float:
    """Return the median distance of points from the ellipse, arc or pair of lines that fits them best."""
    x, y = points.T
    terms = np.column_stack([x * x, x * y, y * y, x, y, np.ones_like(x)])
    a, b, c, d, e, _ = conic = np.linalg.eigh(terms.T @ terms)[1][:, 0]
    slope = np.hypot(2 * a * x + b * y + d, b * x + 2 * c * y + e)
    return float(np.median(np.abs(terms @ conic) / np.maximum(slope, 1e-9)))


def _eyepiece(density: Floats) -> Bools:
    """Find the dark surround of a photograph that was taken through an eyepiece."""
    dark, corners = density.min(axis=0) > 0.5, np.ix_([0, -1], [0, -1])
    if (density.min(axis=0)[corners] > 1.5).sum() < 3:
        return np.zeros_like(dark)
    pieces = Components.of(dark)
    return widened(pieces.where(np.isin(np.arange(len(pieces.area)), pieces.labels[corners])), 5)


def _captions(pixels: Array) -> Bools:
    """Find lines of text that software drew: rows of thin strokes, in black or in a colour too pure for a stain."""
    red, green, blue = np.moveaxis(pixels, 2, 0).astype(np.int16)
    most, least = np.maximum(np.maximum(red, green), blue), np.minimum(np.minimum(red, green), blue)
    pure = (most > 190) & (most - least > 175) & ((np.abs(green - blue) < 25) | (green > 0.8 * red) | (blue > red))
    black = (most < 70) & (most - least < 16)
    letters = (pure | black) & ~ndimage.grey_opening(pure | black, 7)
    if not letters.any():
        return letters
    letters &= pure | (ndimage.grey_closing(most, 7) - most > 110)
    lines = Components.of(ndimage.grey_closing(letters, (3, 21)))
    is_text = (lines.height >= 7) & (lines.height <= 80) & (lines.breadth > 2.5 * lines.height) & (lines.breadth > 30)
    is_text &= (lines.area > 0.35 * lines.height * lines.breadth) & (lines.share_of(letters) > 0.12)
    return widened(lines.where(is_text), 9)
