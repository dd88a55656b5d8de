"""Finding pen and ink on a slide's overview, from its optical densities in red, green and blue."""

import numpy as np
from scipy import ndimage

from mastos.core.arrays import Bools, Floats
from mastos.pathology.slides.morphology import Components, across, widened

_RED_INK, _STROKE_MPP = 0.65, 24


def plain_pen(red: Floats, green: Floats, blue: Floats, black: Bools, mpp: float, eosin: bool) -> Bools:
    """Find black, blue and green pen. The last two absorb more red than green, which H&E never does."""
    faint = red > 1.25 * green + 0.05
    dense = (red > 1.5 * green + 0.15) & (red > 0.6) | faint & (blue > green)
    mean = ndimage.uniform_filter(green, 5)
    smooth = ndimage.uniform_filter(np.abs(green - mean), 5) < 0.07 * mean
    crimson = smooth & (green > 3 * red) & (blue > 0.75 * green) & (green > 0.5)
    # A clump of nuclei can be black with DAB.
    strokes = ndimage.grey_opening(dense, across(40, mpp)) | ndimage.grey_opening(
        black, across(40 if eosin else 120, mpp)
    )
    strokes |= ndimage.grey_opening(crimson, across(100, mpp))
    fringe = ndimage.maximum_filter(strokes, across(56, mpp))
    return fringe | ndimage.grey_opening(faint, across(24, mpp)) if eosin else fringe


def find_ink(density: Floats, mpp: float, eosin: bool) -> Bools:
    """Find pen of the colours that stains come near: red, brown, violet and pink, and black that is not quite grey."""
    red, green, blue = (ndimage.uniform_filter(channel, 2) for channel in density)
    strokes = _red_ink(red, green, blue, mpp)
    # Both stains absorb green above all. A slide without any such colour is no H&E, and its brown may be DAB.
    if eosin and (green > 1.3 * np.maximum(red, blue) + 0.05).mean() > 0.002:
        brown = (blue > green) & (blue > 1.15 * red) & (blue > 0.25)
        murky = (red > 0.8 * green) & (blue > 0.7 * green) & (red > 1)
        strokes |= ndimage.grey_opening(brown | murky, across(56, mpp))
    if eosin:
        strokes |= _ink_on_tissue(density, mpp)
    strokes |= _even_ink(red, green, blue, strokes, mpp)
    return ndimage.maximum_filter(strokes, across(40, mpp)) if strokes.any() else strokes


def _red_ink(red: Floats, green: Floats, blue: Floats, mpp: float) -> Bools:
    """Find red ink. Blood and eosin let more blue through than it does, and DAB less."""
    excess = blue - red
    redness = np.where(green > 0.2, excess / np.maximum(green, 0.2), np.float32(np.nan))
    # Some scanners show eosin as salmon, so ink must also be redder than the slide's own stroma.
    stained = redness[::3, ::3] < _RED_INK
    usual, most = 0.0, 0.0
    if stained.mean() > 0.04:
        usual, most = np.percentile(redness[::3, ::3][stained], 75), np.percentile(excess[::3, ::3][stained], 90)
    least = np.clip(usual + 0.27, _RED_INK - 0.09, _RED_INK + 0.05)
    scarlet = (redness > least) | (redness > 0.52) & (green > 1.2) & (blue > 0.73 * green)
    seeds = ndimage.grey_opening(scarlet & (red < 0.3 * green) & (blue < 1.15 * green), across(24, mpp))
    if not seeds.any():
        return seeds
    # At its rim ink is less red, and over tissue it only adds to the stain.
    rim = (redness > min(usual + 0.1, 0.45)) & ndimage.maximum_filter(seeds, max(across(400, mpp), 41))
    reddish = (blue > 0.62 * green) & (rim | (excess > max(1.4 * most, 0.2)) & (red < 0.6 * green))
    # A dry pen leaves streaks, which together are its stroke.
    pieces = Components.of(ndimage.grey_closing(seeds | reddish, max(across(90, mpp), 9)))
    return pieces.where((pieces.length * mpp > 300) & (pieces.share_of(seeds) > 0.05))


def _even_ink(red: Floats, green: Floats, blue: Floats, known: Bools, mpp: float) -> Bools:
    """Find ink by its lack of texture. It lies on the coverslip, far out of focus."""
    total, size = red + green + blue, max(across(56, mpp), 5)
    roughness = ndimage.uniform_filter(np.abs(total - ndimage.uniform_filter(total, 3)), 3)
    even = ndimage.grey_opening((roughness < 0.006 * total + 0.002) & (total > 0.5), size)
    if not even.any():
        return even
    # Hyaline stroma and secretions can be even too, but they have a stain's colour, are no strokes, and lie in tissue.
    like_a_stain = (blue < 0.7 * green) & (red < green) | (np.maximum(red, blue) < 0.4)
    pieces = Components.of(even)
    is_ink = (pieces.share_of(like_a_stain) < 0.5) | (pieces.length > 5 * pieces.thickness) & (
        pieces.length * mpp > 600
    )
    blots = Components.of(total > 0.8)
    alone = blots.where(blots.share_of(even) > 0.6)
    even = pieces.where(is_ink | (pieces.share_of(alone | widened(known, size + 4)) > 0))
    # At its rim, ink fades or ends, which is not even.
    return ndimage.maximum_filter(even, size + 4) & (total > 0.1)


def _ink_on_tissue(density: Floats, mpp: float) -> Bools:
    """Find a stroke of any colour across a section: a long, plain band that is much darker than both of its sides."""
    step = max(1, round(_STROKE_MPP / mpp))
    coarse, excess, beside = step * mpp, np.float32(0), np.float32(0)
    for channel in density[:, ::step, ::step]:
        around = ndimage.grey_opening(ndimage.uniform_filter(channel, across(200, coarse)), across(1300, coarse))
        excess = np.maximum(excess, ndimage.grey_opening(channel, 3) - around)
        beside = np.maximum(beside, around)
    # A core on bare glass is such a band too.
    pieces = Components.of(ndimage.grey_opening((excess > 0.6) & (beside > 0.12), across(150, coarse)))
    is_band = (pieces.length * coarse > 1500) & (pieces.length > 4 * pieces.thickness)
    strokes = pieces.where(is_band & (pieces.area < 1.3 * pieces.length * pieces.thickness))
    return widened(strokes, 3).repeat(step, axis=0).repeat(step, axis=1)[: density.shape[1], : density.shape[2]]


def crumbs_of(ink: Bools, tissue: Bools) -> Bools:
    """Return the pieces of what passes for tissue that lie mostly along the rim of ink, and are part of it."""
    pieces = Components.of(tissue)
    return pieces.where((pieces.share_of(ndimage.maximum_filter(ink, 21)) > 0.7) & (pieces.area < ink.sum() / 4))
