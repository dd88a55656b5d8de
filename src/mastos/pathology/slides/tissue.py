"""Finding the tissue on a slide's overview, in true colours and without its artefacts.

Thresholds are fixed optical densities against the slide's own glass. One taken from the histogram, such as
Otsu's, would cut pale tissue away from dark tissue on the same slide.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from pathlib import Path
from typing import Self

import numpy as np
from scipy import ndimage
from scipy.ndimage import grey_closing, grey_opening

from mastos.core.arrays import Array, Bools, Floats
from mastos.core.errors import bad_input
from mastos.core.raster import filled
from mastos.pathology.slides.artefacts import FRAME, PEN, find_artefacts
from mastos.pathology.slides.colour import WHITE, bare_glass, between_cells, corner_light, is_white, white_balance
from mastos.pathology.slides.ink import crumbs_of, plain_pen
from mastos.pathology.slides.morphology import across
from mastos.pathology.slides.slide import Overview, Slide
from mastos.pathology.slides.stain import densities

OVERVIEW_MPP = 8.0
_MOST_OVERVIEW_PX, _SMALL_FIELD_UM = 2048, 1300
_LEAST_COLOUR = 0.025
_SMALLEST_PIECE_UM2, _LARGEST_FILLED_HOLE_UM2 = 70.0**2, 120.0**2
_DEFAULT_GLASS = (245.0, 245.0, 245.0)


@dataclass(frozen=True)
class Tissue:
    """A slide's usable tissue and its artefacts, as masks on the overview, and its glass's colour."""

    slide: Slide
    """The slide in the colours of `overview`, which are those that a model is to see."""
    overview: Overview
    mask: Bools
    artefacts: Mapping[str, Bools]
    """Each kind that was found. They overlap neither each other nor `mask`."""
    glass: Floats
    lamp: Floats
    """The colour that the glass had before the white balance."""
    corner_light: float = 1
    """For a field without a frame, the brightness of its corners as a share of its middle's."""

    @cached_property
    def marks(self) -> Bools:
        """All the artefacts together."""
        return reduce(np.logical_or, self.artefacts.values(), np.zeros_like(self.mask))

    @property
    def area_mm2(self) -> float:
        """The area of the tissue."""
        return float(self.mask.sum()) * (self.overview.mpp / 1000) ** 2

    def without(self, found: Mapping[str, Bools]) -> Self:
        """Return the tissue with these further artefacts left out. Where two overlap, the earlier one names it."""
        artefacts, taken = dict(self.artefacts), self.marks
        for name, mask in found.items():
            if (new := mask & ~taken).any():
                artefacts[name], taken = artefacts.get(name, False) | new, taken | new
        return replace(self, mask=self.mask & ~taken, artefacts=artefacts)

    def shares(self, region: Bools | None = None) -> dict[str, float]:
        """Return each artefact's share of all that is neither glass nor frame, within the region if there is one."""
        masks = {name: mask for name, mask in self.artefacts.items() if name != FRAME} | {"": self.mask}
        areas = {name: int((mask if region is None else mask & region).sum()) for name, mask in masks.items()}
        return {name: round(area / sum(areas.values()), 4) for name, area in areas.items() if name and area}


def find_tissue(slide: Slide, eosin: bool = True, checks: bool = True) -> Tissue:
    """Find the tissue of a brightfield slide. Pass `eosin=False` for immunohistochemistry.

    Without `checks`, it is read as by release 0.1.0, whose models were validated so: in its stored colours, and with
    only the plainest pen left out.
    """
    slide = slide if checks else slide.as_stored()
    side_um = math.sqrt(slide.bounds.width * slide.bounds.height) * slide.mpp
    overview = slide.overview(max(OVERVIEW_MPP, side_um / _MOST_OVERVIEW_PX))
    # In a small field, the only light may be between the cells.
    closer = slide.overview(1) if side_um < _SMALL_FIELD_UM else overview
    _require_brightfield(slide.path, closer.pixels)
    if not checks:
        glass = _neutral_glass(overview.pixels, closer.pixels, eosin)
        return _stained(Tissue(slide, overview, np.zeros_like(overview.damaged), {}, glass, glass), {}, eosin)
    # Without eosin, a field's gaps are a surer guide than an even patch, which it may or may not have.
    lamp = bare_glass(overview.pixels) if eosin or closer is overview else None
    if lamp is None:
        lamp = np.array(_DEFAULT_GLASS) if eosin else between_cells(closer.pixels)
    glass = lamp
    if not (eosin and is_white(lamp)):
        balance, glass, is_field = white_balance(lamp), np.full(3, WHITE), closer is not overview
        slide, overview = slide.recoloured(balance), overview.recoloured(balance)
        closer = closer.recoloured(balance) if is_field else overview
    blank = Tissue(slide, overview, np.zeros_like(overview.damaged), {}, glass, lamp)
    tissue = _stained(blank, find_artefacts(slide, overview, closer, glass, eosin), eosin)
    if closer is overview or FRAME in tissue.artefacts:
        return tissue
    return replace(tissue, corner_light=corner_light(closer.pixels))


def _stained(blank: Tissue, found: Mapping[str, Bools], eosin: bool) -> Tissue:
    """Fill in what is stained, without the artefacts that were `found`, nor any blue, green or black pen.

    Without eosin, tissue may itself be blue, so only dense blue is taken for pen, and all that absorbs light is kept.
    """
    pixels, mpp, glass = blank.overview.pixels, blank.overview.mpp, blank.glass
    red, green, blue = (ndimage.uniform_filter(channel, 2) for channel in densities(pixels, glass))
    most, least = np.maximum(np.maximum(red, green), blue), np.minimum(np.minimum(red, green), blue)
    # Dust, bubbles and the coverslip's edge are grey. Padding that is whiter than the glass absorbs nothing.
    stained = (most - least > np.maximum(_LEAST_COLOUR, 0.12 * most)) & (most > _LEAST_COLOUR)
    black = ~stained & (least > 0.7) | (pixels.max(axis=2) < 24)
    pen = plain_pen(red, green, blue, black, mpp, eosin)
    marked = blank.without(found).without({FRAME: _frame(pen, pixels), PEN: pen})
    # Ink has a rim and a halo, which other artefacts lack.
    marks, ink = marked.marks, pen | found.get(PEN, False)
    if not eosin:
        # Pale blue nuclei on a beige ground average to grey, and to lose them would raise a score.
        stained |= (most > _LEAST_COLOUR) | (ndimage.morphological_gradient(green, 3) > _LEAST_COLOUR) & (most > 0.01)
    # Ink lies on the coverslip, out of focus, and scatters a faint blue far around it.
    stained &= ~(eosin & ndimage.maximum_filter(ink, across(1000, mpp)) & (most < 0.05) & (red >= green - 0.004))
    mask = grey_closing(stained & ~marks, across(24, mpp))
    mask |= _small(filled(mask) & ~mask, _LARGEST_FILLED_HOLE_UM2 / mpp**2)
    mask &= ~marks
    # What is left of its rim is thinner than tissue.
    mask &= ~ndimage.maximum_filter(ink, across(200, mpp)) | grey_opening(mask, across(88, mpp))
    if PEN in found and ink.any():
        mask &= ~crumbs_of(ink, mask)
    # A field that is smaller than a speck is still a field.
    mask &= ~_small(mask, min(_SMALLEST_PIECE_UM2 / mpp**2, mask.size / 4))
    return replace(marked, mask=mask)


def in_words(shares: Mapping[str, float]) -> str:
    """Return the shares of `Tissue.shares` as a cell of a table."""
    return "; ".join(f"{name} {share:.1%}" for name, share in shares.items() if share >= 0.0005)


def _require_brightfield(path: Path, pixels: Array) -> None:
    """Refuse a grey image, and fluorescence, which adds colours to a black field where stain darkens a white one."""
    sample = pixels[:: 1 + len(pixels) // 1000, :: 1 + len(pixels) // 1000].reshape(-1, 3)
    lit = sample[sample.max(axis=1) > 24]
    whiteness = np.percentile(lit.min(axis=1), 90) if len(lit) else 0
    if whiteness < (140 if (sample.max(axis=1) < 60).mean() > 0.3 else 30):
        remedy = "Give a brightfield scan."
        raise bad_input("a brightfield slide", "a dark field, as in fluorescence", remedy, path)
    if np.ptp(sample, axis=1).max() <= 4 and np.ptp(np.percentile(sample, [1, 99])) > 60:
        raise bad_input("a brightfield slide in colour", "a grey image", "Give the scan as it was made.", path)


def _neutral_glass(pixels: Array, closer: Array, eosin: bool) -> Floats:
    """Return the commonest bright, even, nearly grey colour, which release 0.1.0 took for the glass."""
    low, high = pixels.min(axis=2), pixels.max(axis=2)
    even = ndimage.maximum_filter(pixels[..., 1], 5) - ndimage.minimum_filter(pixels[..., 1], 5) <= 4
    # Pale eosin and haematoxylin take green above all. A lamp's tint does not.
    untinted = pixels[..., 1] + np.int16(3) >= np.minimum(pixels[..., 0], pixels[..., 2])
    clear = even & untinted & (low > 170) & (high - low < 30)
    # Pure white may be what was never scanned.
    for candidates in (clear & (low < 255), clear):
        if candidates.mean() > 0.01:
            colours = pixels[candidates]
            commonest = np.bincount(colours[:, 1]).argmax()
            return np.median(colours[colours[:, 1] == commonest], axis=0)
    if eosin:
        return np.array(_DEFAULT_GLASS)
    light = closer.min(axis=2)
    return np.maximum(np.median(closer[light >= np.percentile(light, 95)], axis=0), 170)


def _frame(pen: Bools, pixels: Array) -> Bools:
    """Return the part of what passes for pen that is the black around a scan: it is in two corners or more."""
    black, corners = pixels[..., 1] < 24, np.ix_([0, -1], [0, -1])
    if black[corners].sum() < 2:
        return np.zeros_like(pen)
    pieces = ndimage.label(black)[0]
    return pen & ndimage.maximum_filter(black & np.isin(pieces, pieces[corners]), 9)


def _small(mask: Bools, area_px: float) -> Bools:
    pieces = ndimage.label(mask)[0]
    return mask & (np.bincount(pieces.ravel()) < area_px)[pieces]
