"""Training patches: pieces of an annotated slide at a model's scale, with what is known of each pixel."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import shapely
from shapely.geometry.base import BaseGeometry

from mastos.core.arrays import Array, Bools
from mastos.pathology.ki67.nuclei.annotations import Annotations
from mastos.pathology.ki67.nuclei.cells import UNCERTAIN_UM, Cells
from mastos.pathology.ki67.nuclei.staining import corrected
from mastos.pathology.slides.region import rasterise, region_mask
from mastos.pathology.slides.slide import Slide
from mastos.pathology.slides.source import Box
from mastos.pathology.slides.tiles import downsample_to
from mastos.pathology.slides.tissue import Tissue, find_tissue
from mastos.stats.detection import near

_SIDE_UM = 256
_REGION_PATCHES = 12
_Window = tuple[int, int, int, int]


@dataclass(frozen=True)
class Patch:
    """A piece of an annotated slide, with its marks in its own pixels."""

    pixels: Array
    cells: Cells
    counted: Bools
    """Where a pixel without a cell is known to have none."""
    tumour: Bools
    outlined: Bools
    """Where `tumour` is known."""
    nucleus_um: float = math.nan
    """The size of its slide's nuclei, as `Staining` has it."""

    @property
    def own_cells(self) -> Cells:
        """The cells without those whose centre is just outside the patch."""
        inside = (self.cells.xy >= 0) & (self.cells.xy < self.counted.shape[::-1])
        return self.cells[inside[:, 0] & inside[:, 1]]

    def comparable(self, found: Cells, doubtful: Cells, mpp: float) -> Cells:
        """Return the found cells that the marks can call right or wrong."""
        return found[found.on(self.counted) & ~near(found.xy, doubtful.xy, UNCERTAIN_UM / mpp)]


def usual_nucleus_um(patches: Sequence[Patch]) -> float | None:
    """Return the size of nuclei that a detector learns from these patches, to a tenth of a µm."""
    sizes = np.array([patch.nucleus_um for patch in patches if len(patch.cells)])
    return round(float(np.nanmedian(sizes)), 1) if np.isfinite(sizes).any() else None


def patches_of(slide: Slide, marks: Annotations, mpp: float) -> Iterator[Patch]:
    """Yield patches over all counted areas and, where tumour is outlined beyond them, a sample in and outside it.

    Their colours are corrected as a slide's are for counting.
    """
    slide.require_detail(mpp)
    tissue = find_tissue(slide, eosin=False)
    marked = region_mask(marks.counted | marks.tumour, tissue.overview) & tissue.mask
    seen = corrected(tissue, marked if marked.any() else tissue.mask)
    slide, scale = seen.slide, downsample_to(slide, mpp)
    side = round(_SIDE_UM / mpp)
    boxes = [box for area in shapely.get_parts(marks.counted) if area.area for box in _cover(area, scale, side)]
    if (rest := marks.outlined.difference(marks.counted)).area > 0.05 * marks.outlined.area:
        boxes += _sample(slide, tissue, marks, rest, scale, side)
    for x, y, width, height in dict.fromkeys(boxes):
        box = Box(slide.bounds.x + x * scale, slide.bounds.y + y * scale, width * scale, height * scale)
        if (pixels := slide.read(box, (width, height))) is None:
            continue
        areas = (marks.counted, marks.tumour, marks.outlined)
        counted, tumour, outlined = (rasterise(area, (height, width), scale, (x, y)) for area in areas)
        cells = marks.cells.moved(1 / scale).moved(1, (-x, -y))
        # A nucleus whose centre is just outside still shows.
        shows = (np.abs(cells.xy - (width / 2, height / 2)) < (width / 2 + 16, height / 2 + 16)).all(axis=1)
        yield Patch(pixels, cells[shows], counted | outlined & ~tumour, tumour, outlined, seen.staining.nucleus_um)


def _cover(area: BaseGeometry, scale: float, side: int) -> list[_Window]:
    left, top, right, bottom = (math.floor(value / scale) for value in area.bounds)
    xs, ys = (
        np.linspace(low, high, max(1, round((high - low) / side)) + 1).astype(int).tolist()
        for low, high in ((left, right), (top, bottom))
    )
    return [
        (x0, y0, x1 - x0, y1 - y0)
        for y0, y1 in pairwise(ys)
        for x0, x1 in pairwise(xs)
        if min(x1 - x0, y1 - y0) >= 16 and area.intersects(shapely.box(x0 * scale, y0 * scale, x1 * scale, y1 * scale))
    ]


def _sample(
    slide: Slide, tissue: Tissue, marks: Annotations, rest: BaseGeometry, scale: float, side: int
) -> list[_Window]:
    tumour, free = region_mask(marks.tumour, tissue.overview), tissue.mask & region_mask(rest, tissue.overview)
    extent = np.array(slide.bounds.size) // scale
    size, random, boxes = np.minimum(extent, side), np.random.default_rng(0), []
    for wanted in (free & tumour, free & ~tumour):
        centres = np.argwhere(wanted)[:, ::-1] * tissue.overview.downsample / scale
        corners = np.unique(np.clip(centres // side * side, 0, extent - size), axis=0)
        chosen = random.permutation(corners)[:_REGION_PATCHES]
        boxes += [(int(x), int(y), int(size[0]), int(size[1])) for x, y in chosen]
    return boxes
