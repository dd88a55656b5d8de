"""Streaming a slide through a detector, window by window."""

import math
from dataclasses import dataclass
from itertools import product

import numpy as np
import shapely
from PIL import Image
from scipy import ndimage
from shapely.geometry.base import BaseGeometry

from mastos.core import job
from mastos.core.arrays import Array, Bools
from mastos.core.errors import bad_input
from mastos.core.process import release_free_memory
from mastos.core.progress import progress
from mastos.core.workers import prefetched
from mastos.pathology.ki67.nuclei.annotations import LARGEST_FIELD_MM2
from mastos.pathology.ki67.nuclei.cells import Averaging, Cells, Detector, Found
from mastos.pathology.ki67.nuclei.seams import Seams, Span, spans
from mastos.pathology.ki67.nuclei.settings import WindowSettings
from mastos.pathology.ki67.nuclei.staining import Corrected, Staining, corrected
from mastos.pathology.slides.artefacts import BLUR, FOLD, FRAME, folds_between_nuclei
from mastos.pathology.slides.focus import blur_px
from mastos.pathology.slides.region import region_mask
from mastos.pathology.slides.slide import Slide
from mastos.pathology.slides.tiles import downsample_to
from mastos.pathology.slides.tissue import Tissue, find_tissue

ALGORITHM_VERSION = 2
"""Raise it when the same weights would count a slide otherwise. Version 1 neither corrects nor checks a slide."""
_MOST_BLUR_UM = 0.72
_FOCUS_BLOCK_UM = 40
_MOST_DAMAGED, _SMALL_FIELD_MM2 = 0.1, 0.15
_WINDOWS_A_RELEASE = 3


@dataclass(frozen=True)
class Count:
    """A slide's cells, in level-0 pixels from the corner of the scanned area, and its tumour on the overview."""

    cells: Cells
    tumour: Bools | None
    tissue: Tissue
    damaged: float
    """The share of the wanted area that could not be read."""
    staining: Staining
    left_out: int
    """How many more cells were found on artefacts."""


def count_slide(
    slide: Slide,
    detector: Detector,
    settings: WindowSettings,
    region: BaseGeometry | None = None,
    offset_px: int = 0,
    version: int = ALGORITHM_VERSION,
) -> Count:
    """Find the nuclei on a slide's tissue, within `region` if one is given. `offset_px` shifts the grid of windows."""
    slide.require_detail(detector.mpp)
    checks = version > 1
    tissue = find_tissue(slide, eosin=False, checks=checks)
    overview = tissue.overview
    inside = np.ones_like(tissue.mask) if region is None else region_mask(region, overview)
    seen = corrected(tissue, tissue.mask & inside, detector.nucleus_um) if checks else Corrected(tissue.slide)
    scale = downsample_to(slide, detector.mpp * seen.zoom)
    # A field is read whole. On a slide, a window with any tissue is, so a nucleus needs no tissue mask of its own.
    area_mm2 = overview.damaged.size * (overview.mpp / 1000) ** 2
    is_field = area_mm2 <= LARGEST_FIELD_MM2
    if checks and area_mm2 / seen.zoom**2 <= _SMALL_FIELD_MM2 and isinstance(detector, Averaging):
        # It has so few cells that each one weighs on the score.
        detector = detector.averaging()
    wanted = ndimage.maximum_filter(tissue.mask | overview.damaged | is_field, 3)
    wanted &= ndimage.maximum_filter(inside, 3)
    zoom = scale / overview.downsample
    size_px, overlap_px = round(settings.size_um / detector.mpp), round(settings.overlap_um / detector.mpp)
    columns, rows = (spans(side, size_px, overlap_px, offset_px) for side in slide.size_at(scale))
    windows = [(x, y) for y, x in product(rows, columns) if wanted[_on_overview(x, y, zoom, wanted)].any()]

    def look(window: tuple[Span, Span]) -> tuple[Found, Bools, dict[str, Bools]]:
        (left, _, _, right), (top, _, _, bottom) = window
        pixels, damaged = seen.slide.salvage((left, top), (right - left, bottom - top), scale)
        faults = _faults(pixels, detector.mpp, seen.zoom) if checks else {}
        return detector(pixels, tissue.glass), damaged, faults

    seams, tumour, lost = Seams(detector.mpp), None, 0.0
    spoilt = {name: np.zeros_like(wanted) for name in (FOLD, BLUR)}
    with prefetched(look, windows, job.threads()) as looked:
        results = zip(windows, progress(looked, "windows", len(windows)), strict=True)
        for number, ((across, down), (found, damaged, faults)) in enumerate(results):
            if number % _WINDOWS_A_RELEASE == 0:
                release_free_memory()
            seams.add(found.cells[~found.cells.on(damaged)], across, down)
            own = _on_overview(across, down, zoom, wanted)
            lost += (_shrunk(damaged, across, down, own) & wanted[own]).sum() if damaged.any() else 0
            for name, mask in faults.items():
                spoilt[name][own] |= _shrunk(mask, across, down, own)
            if found.tumour is not None:
                tumour = np.zeros_like(wanted) if tumour is None else tumour
                tumour[own] = _shrunk(found.tumour, across, down, own)
    if (damaged_share := lost / max(wanted.sum(), 1)) > _MOST_DAMAGED and lost * overview.mpp**2 > 256**2:
        found_damage = f"{damaged_share:.0%} of its tissue damaged"
        raise bad_input("a readable slide", found_damage, "Copy or scan it again.", slide.path)

    cells = seams.joined().moved(scale)
    cells = cells if region is None else cells[shapely.intersects_xy(region, cells.xy)]
    tissue = tissue.without({name: mask & (tissue.mask | is_field) for name, mask in spoilt.items()})
    on_artefact = cells.on(tissue.marks, overview.downsample)
    framed = cells.on(tissue.artefacts.get(FRAME, np.zeros_like(inside)), overview.downsample)
    tumour = None if tumour is None else tumour & ~tissue.marks & inside
    left_out = int((on_artefact & ~framed).sum())
    return Count(cells[~on_artefact], tumour, tissue, float(damaged_share), seen.staining, left_out)


def _faults(pixels: Array, mpp: float, zoom: float) -> dict[str, Bools]:
    """Return the folds and the blurred parts of a window, as masks that span it. Its true scale is `mpp` × `zoom`."""
    # Pixels are themselves a blur, which no scan can be blamed for.
    blur, most = blur_px(pixels, round(_FOCUS_BLOCK_UM / mpp)), max(_MOST_BLUR_UM / (mpp * zoom), 0.85)
    # A single block may just have nothing sharp in it.
    blurred = (blur > most) & ndimage.grey_opening(~(blur <= most), 2)
    return {FOLD: folds_between_nuclei(pixels, mpp), BLUR: blurred}


def _on_overview(across: Span, down: Span, zoom: float, overview: Bools) -> tuple[slice, slice]:
    """Return a window's own part as rows and columns of the overview, clipped since each scale rounds sizes up."""
    rows, columns = (
        slice(min(int(span.own_start * zoom + 1e-6), side - 1), min(math.ceil(span.own_end * zoom - 1e-6), side))
        for span, side in zip((down, across), overview.shape, strict=True)
    )
    return rows, columns


def _shrunk(mask: Bools, across: Span, down: Span, own: tuple[slice, slice]) -> Bools:
    """Return the own part of a mask that spans the window, in the overview's pixels."""
    (height, width), (rows, columns) = mask.shape, own
    x, y = width / (across.end - across.start), height / (down.end - down.start)
    left, top = (across.own_start - across.start) * x, (down.own_start - down.start) * y
    box = (left, top, min((across.own_end - across.start) * x, width), min((down.own_end - down.start) * y, height))
    size = (columns.stop - columns.start, rows.stop - rows.start)
    return np.asarray(Image.fromarray(mask * np.uint8(255)).resize(size, Image.Resampling.BOX, box)) > 127
