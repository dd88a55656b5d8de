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
from mastos.pathology.ki67.nuclei.cells import Averaging, Cells, Detector
from mastos.pathology.ki67.nuclei.journal import Journal, Seen
from mastos.pathology.ki67.nuclei.sample import FEWEST_WINDOWS, Sample
from mastos.pathology.ki67.nuclei.seams import Seams, Span, spans
from mastos.pathology.ki67.nuclei.settings import WindowSettings
from mastos.pathology.ki67.nuclei.staining import Corrected, Staining, corrected
from mastos.pathology.slides.artefacts import BLUR, FOLD, FRAME, folds_between_nuclei
from mastos.pathology.slides.focus import blur_px
from mastos.pathology.slides.quality import DAMAGED
from mastos.pathology.slides.region import region_mask
from mastos.pathology.slides.slide import Slide
from mastos.pathology.slides.stain import H_DAB, densities
from mastos.pathology.slides.tiles import downsample_to
from mastos.pathology.slides.tissue import Tissue, find_tissue

ALGORITHM_VERSION = 2
"""Raise it when the same weights would count a slide otherwise. Version 1 neither corrects nor checks a slide."""
_MOST_BLUR_UM = 0.72
_FOCUS_BLOCK_UM = 40
_MOST_DAMAGED, _SMALL_FIELD_MM2 = 0.1, 0.15
_WINDOWS_A_RELEASE = 3
_TUMOUR = "tumour"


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
    shares: dict[str, float]
    """`Tissue.shares` within the region. A sample's folds and blur stand for those of the other windows."""
    sample: Sample | None
    """The windows that were counted, if those are not all. Only in them are cells, tumour, folds and blur known."""


def count_slide(
    slide: Slide,
    detector: Detector,
    settings: WindowSettings,
    region: BaseGeometry | None = None,
    offset_px: int = 0,
    version: int = ALGORITHM_VERSION,
    journal: Journal | None = None,
    seed: int = 0,
) -> Count:
    """Find the nuclei on a slide's tissue, within `region` if one is given. `offset_px` shifts the grid of windows.

    With a sampling margin in the settings, it stops as soon as a sample of the windows suffices. `seed` draws that.
    The windows that a `journal` holds are not read again, and the others are added to it.
    """
    slide.require_detail(detector.mpp)
    grid, journal = _Grid(slide, detector, settings, region, offset_px, version > 1), journal or Journal()
    order, stops = grid.order(settings.sampling_margin, seed)
    waiting, count = [number for number in order if grid.name(number) not in journal.seen], None
    with prefetched(grid.look, waiting, job.threads()) as looked:
        for done, number in enumerate(progress(order, "windows", len(order)), 1):
            if grid.name(number) not in journal.seen:
                journal.add(grid.name(number), next(looked))
                if done % _WINDOWS_A_RELEASE == 0:
                    release_free_memory()
            if sample := stops.get(done):
                so_far = grid.joined(journal, sample)
                if grid.is_too_damaged(so_far):
                    # Only the full count may refuse a slide.
                    stops = {}
                elif sample.suffices(*sample.tallies(so_far.cells)):
                    count = so_far
                    break
    count = count or grid.joined(journal)
    if grid.is_too_damaged(count):
        found = f"{count.damaged:.0%} of its tissue damaged"
        raise bad_input("a readable slide", found, "Copy or scan it again.", slide.path)
    return count


class _Grid:
    """A slide's windows that have tissue, numbered row by row, and how each is read."""

    def __init__(
        self,
        slide: Slide,
        detector: Detector,
        settings: WindowSettings,
        region: BaseGeometry | None,
        offset_px: int,
        checks: bool,
    ) -> None:
        self.region, self.checks = region, checks
        self.tissue = tissue = find_tissue(slide, eosin=False, checks=checks)
        overview = tissue.overview
        self.inside = inside = np.ones_like(tissue.mask) if region is None else region_mask(region, overview)
        self.shown = corrected(tissue, tissue.mask & inside, detector.nucleus_um) if checks else Corrected(tissue.slide)
        self.scale = downsample_to(slide, detector.mpp * self.shown.zoom)
        # A field is read whole. On a slide, a window with any tissue is, so a nucleus needs no tissue mask of its own.
        area_mm2 = overview.damaged.size * (overview.mpp / 1000) ** 2
        self.is_field = area_mm2 <= LARGEST_FIELD_MM2
        # A small one has so few cells that each weighs on the score.
        averages = checks and area_mm2 / self.shown.zoom**2 <= _SMALL_FIELD_MM2
        self.detector = detector.averaging() if averages and isinstance(detector, Averaging) else detector
        self.wanted = ndimage.maximum_filter(tissue.mask | overview.damaged | self.is_field, 3)
        self.wanted &= ndimage.maximum_filter(inside, 3)
        size_px, overlap_px = round(settings.size_um / detector.mpp), round(settings.overlap_um / detector.mpp)
        columns, rows = (spans(side, size_px, overlap_px, offset_px) for side in slide.size_at(self.scale))
        self.windows = [(x, y) for y, x in product(rows, columns) if self.wanted[self._own(x, y)].any()]

    def name(self, number: int) -> str:
        """Return a window's name in a journal. Another machine may measure the nuclei, and so the scale, otherwise."""
        across, down = self.windows[number]
        return f"{self.scale:.6f} {across.own_start} {down.own_start}"

    def order(self, margin: float | None, seed: int) -> tuple[list[int], dict[int, Sample]]:
        """Return the windows in the order of counting, and by their sizes the samples at which that may stop."""
        if margin is None or self.is_field or len(self.windows) < FEWEST_WINDOWS:
            return list(range(len(self.windows))), {}
        overview, counted = self.tissue.overview, self.tissue.mask & self.inside
        density = densities(overview.pixels, self.tissue.glass) * counted
        sums = np.array([density[:, *self._own(*window)].sum(axis=(1, 2), dtype=float) for window in self.windows])
        boxes = self.scale * np.array([(x.own_start, y.own_start, x.own_end, y.own_end) for x, y in self.windows])
        whole = Sample.of_all(boxes, (sums @ np.linalg.inv(H_DAB).T)[:, :2], margin, seed)
        return whole.numbers.tolist(), {len(own.numbers): own for own in whole.beginnings()}

    def look(self, number: int) -> Seen:
        """Return a window's cells in its own pixels, and its masks in the overview's. Any thread may call it."""
        across, down = self.windows[number]
        size = (across.end - across.start, down.end - down.start)
        pixels, damaged = self.shown.slide.salvage((across.start, down.start), size, self.scale)
        found, own = self.detector(pixels, self.tissue.glass), self._own(across, down)
        masks = _faults(pixels, self.detector.mpp, self.shown.zoom) if self.checks else {}
        masks |= {DAMAGED: damaged} if damaged.any() else {}
        masks |= {} if found.tumour is None else {_TUMOUR: found.tumour}
        shrunk = {name: _shrunk(mask, across, down, own) for name, mask in masks.items()}
        return found.cells[~found.cells.on(damaged)].arrays | shrunk

    def joined(self, journal: Journal, sample: Sample | None = None) -> Count:
        """Return the count of a sample's windows, or of all. The order in which they were read makes no difference."""
        wanted, downsample, seams = self.wanted, self.tissue.overview.downsample, Seams(self.detector.mpp)
        spoilt, read = {name: np.zeros_like(wanted) for name in (FOLD, BLUR)}, np.zeros_like(wanted)
        tumour, lost = None, 0
        for number in sorted(sample.numbers) if sample else range(len(self.windows)):
            seen, own = journal.seen[self.name(number)], self._own(*self.windows[number])
            seams.add(Cells.among(seen), *self.windows[number])
            read[own] = True
            lost += (seen.get(DAMAGED, False) & wanted[own]).sum()
            for name, mask in spoilt.items():
                mask[own] |= seen.get(name, False)
            if _TUMOUR in seen:
                tumour = np.zeros_like(wanted) if tumour is None else tumour
                tumour[own] = seen[_TUMOUR]

        cells = seams.joined().moved(self.scale)
        cells = cells if sample is None else cells[sample.window_of(cells) >= 0]
        cells = cells if self.region is None else cells[shapely.intersects_xy(self.region, cells.xy)]
        tissue = self.tissue.without({name: mask & (self.tissue.mask | self.is_field) for name, mask in spoilt.items()})
        on_artefact = cells.on(tissue.marks, downsample)
        framed = cells.on(tissue.artefacts.get(FRAME, np.zeros_like(wanted)), downsample)
        return Count(
            cells[~on_artefact],
            None if tumour is None else tumour & ~tissue.marks & self.inside,
            tissue,
            float(lost / max((wanted & read).sum(), 1)),
            self.shown.staining,
            int((on_artefact & ~framed).sum()),
            tissue.shares(self.inside) if sample is None else self._shares_from(tissue, read),
            sample,
        )

    def is_too_damaged(self, count: Count) -> bool:
        """Return whether so much of the slide could not be read that it is refused."""
        area_um2 = count.damaged * self.wanted.sum() * self.tissue.overview.mpp**2
        return count.damaged > _MOST_DAMAGED and bool(area_um2 > 256**2)

    def _shares_from(self, sampled: Tissue, read: Bools) -> dict[str, float]:
        """Return the slide's shares of artefacts. Those that show only from close are known where it was `read`."""
        shares, checked = self.tissue.shares(self.inside), self.tissue.mask & self.inside & read
        rest = 1 - sum(shares.values())
        for name in (FOLD, BLUR):
            if spoilt := (sampled.artefacts.get(name, False) & checked).sum():
                shares[name] = round(shares.get(name, 0) + rest * float(spoilt / checked.sum()), 4)
        return shares

    def _own(self, across: Span, down: Span) -> tuple[slice, slice]:
        """Return a window's own part as rows and columns of the overview, clipped since each scale rounds sizes up."""
        zoom = self.scale / self.tissue.overview.downsample
        rows, columns = (
            slice(min(int(span.own_start * zoom + 1e-6), side - 1), min(math.ceil(span.own_end * zoom - 1e-6), side))
            for span, side in zip((down, across), self.wanted.shape, strict=True)
        )
        return rows, columns


def _faults(pixels: Array, mpp: float, zoom: float) -> dict[str, Bools]:
    """Return the folds and the blurred parts of a window, as masks that span it. Its true scale is `mpp` × `zoom`."""
    # Pixels are themselves a blur, which no scan can be blamed for.
    blur, most = blur_px(pixels, round(_FOCUS_BLOCK_UM / mpp)), max(_MOST_BLUR_UM / (mpp * zoom), 0.85)
    # A single block may just have nothing sharp in it.
    blurred = (blur > most) & ndimage.grey_opening(~(blur <= most), 2)
    return {FOLD: folds_between_nuclei(pixels, mpp), BLUR: blurred}


def _shrunk(mask: Bools, across: Span, down: Span, own: tuple[slice, slice]) -> Bools:
    """Return the own part of a mask that spans the window, in the overview's pixels."""
    (height, width), (rows, columns) = mask.shape, own
    x, y = width / (across.end - across.start), height / (down.end - down.start)
    left, top = (across.own_start - across.start) * x, (down.own_start - down.start) * y
    box = (left, top, min((across.own_end - across.start) * x, width), min((down.own_end - down.start) * y, height))
    size = (columns.stop - columns.start, rows.stop - rows.start)
    return np.asarray(Image.fromarray(mask * np.uint8(255)).resize(size, Image.Resampling.BOX, box)) > 127
