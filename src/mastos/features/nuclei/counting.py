"""Streaming a slide through a detector, window by window, so that no nucleus is lost or doubled at a seam."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import shapely
from PIL import Image
from scipy import ndimage
from scipy.spatial import KDTree
from shapely.geometry.base import BaseGeometry
from tqdm import tqdm

from mastos.features.nuclei.settings import WindowSettings
from mastos.imaging.nuclei.annotations import LARGEST_FIELD_MM2
from mastos.imaging.nuclei.cells import Cells, Detector
from mastos.imaging.slides.region import region_mask
from mastos.imaging.slides.slide import Slide
from mastos.imaging.slides.tiles import downsample_to
from mastos.imaging.slides.tissue import Tissue, find_tissue
from mastos.runtime.arrays import Array, Bools, Ints
from mastos.runtime.errors import bad_input
from mastos.runtime.memory import release_free_memory
from mastos.runtime.prefetch import prefetched

ALGORITHM_VERSION = 1
"""Raise it when the same weights would count a slide otherwise."""
# A network's strides make it answer alike only to windows that start on multiples of this.
_ALIGNMENT_PX = 16
_SAME_NUCLEUS_UM = 2.5
_MOST_DAMAGED = 0.1
_WINDOWS_A_RELEASE = 3

Span = tuple[int, int, int, int]
"""Along one axis, in the detector's pixels: where a window starts, where its own part starts and ends, and its end."""


@dataclass(frozen=True)
class Count:
    cells: Cells
    """In level-0 pixels from the corner of the scanned area."""
    tumour: Bools | None
    """On the tissue's overview."""
    tissue: Tissue
    damaged: float
    """The share of the wanted area that could not be read."""


def spans(length: int, window: int, overlap: int, offset: int = 0) -> list[Span]:
    """Own parts tile the axis exactly. But for the slide's edge, each has half the overlap on both sides."""
    margin = math.ceil(overlap / 2 / _ALIGNMENT_PX) * _ALIGNMENT_PX
    step = max(1, (window - 2 * margin) // _ALIGNMENT_PX) * _ALIGNMENT_PX
    first = margin + step - offset // _ALIGNMENT_PX * _ALIGNMENT_PX % step
    cuts = [0, *range(first, length - margin, step), length]
    return [(max(a - margin, 0), a, b, min(b + margin, length)) for a, b in pairwise(cuts)]


def count_slide(
    slide: Slide, detector: Detector, settings: WindowSettings, region: BaseGeometry | None = None, offset_px: int = 0
) -> Count:
    slide.require_detail(detector.mpp)
    tissue, scale = find_tissue(slide, eosin=False), downsample_to(slide, detector.mpp)
    overview = tissue.overview
    # A field is read whole. On a slide, a window with any tissue is, so a nucleus needs no tissue mask of its own.
    is_field = overview.damaged.size * overview.mpp**2 <= LARGEST_FIELD_MM2 * 1e6
    wanted = ndimage.maximum_filter(tissue.mask | overview.damaged | is_field, 3)
    wanted &= True if region is None else ndimage.maximum_filter(region_mask(region, overview), 3)
    zoom, slack = scale / overview.downsample, _SAME_NUCLEUS_UM / detector.mpp
    windows = list(_windows(slide.size_at(scale), settings, detector.mpp, offset_px, wanted, zoom))

    def read(window: tuple[Span, Span]) -> tuple[Array, Bools]:
        (left, _, _, right), (top, _, _, bottom) = window
        return slide.salvage((left, top), (right - left, bottom - top), scale)

    parts, at_seams, tumour, lost = [], [], None, 0.0
    with prefetched(read, windows) as pictures:
        progress = tqdm(windows, desc="windows", disable=None, leave=False, delay=1)
        for number, ((across, down), (pixels, damaged)) in enumerate(zip(progress, pictures, strict=True)):
            if number % _WINDOWS_A_RELEASE == 0:
                release_free_memory()
            found = detector(pixels, tissue.glass)
            cells = found.cells[~found.cells.on(damaged)].moved(1, (across[0], down[0]))
            # How far inside the window's own part. Two windows may place one nucleus on either side of their seam.
            depth = np.minimum(cells.xy - (across[1], down[1]), (across[2], down[2]) - cells.xy).min(axis=1)
            parts.append(cells[depth > 2 * slack].moved(scale))
            at_seams.append((cells[(-slack <= depth) & (depth <= 2 * slack)].moved(scale), number))
            own = _on_overview(across, down, zoom)
            lost += (_shrunk(damaged, pixels, across, down, own) & wanted[own]).sum() if damaged.any() else 0
            if found.tumour is not None:
                tumour = np.zeros_like(wanted) if tumour is None else tumour
                tumour[own] = _shrunk(found.tumour, pixels, across, down, own)
    if (damaged_share := lost / max(wanted.sum(), 1)) > _MOST_DAMAGED and lost * overview.mpp**2 > 256**2:
        found_damage = f"{damaged_share:.0%} of its tissue damaged"
        raise bad_input("a readable slide", found_damage, "Copy or scan it again.", slide.path)

    cells = Cells.joined([*parts, _once(at_seams, _SAME_NUCLEUS_UM / slide.mpp)])
    kept = ~cells.on(tissue.marks, overview.downsample)
    kept &= True if region is None else shapely.intersects_xy(region, cells.xy)
    if tumour is not None:
        tumour &= ~tissue.marks & (True if region is None else region_mask(region, overview))
    return Count(cells[kept], tumour, tissue, float(damaged_share))


def _windows(
    size: tuple[int, int], settings: WindowSettings, mpp: float, offset_px: int, wanted: Bools, zoom: float
) -> Iterator[tuple[Span, Span]]:
    columns, rows = (
        spans(side, round(settings.size_um / mpp), round(settings.overlap_um / mpp), offset_px) for side in size
    )
    for down in rows:
        for across in columns:
            if wanted[_on_overview(across, down, zoom)].any():
                yield across, down


def _on_overview(across: Span, down: Span, zoom: float) -> tuple[slice, slice]:
    """A window's own part."""
    rows, columns = (slice(int(a * zoom + 1e-6), math.ceil(b * zoom - 1e-6)) for _, a, b, _ in (down, across))
    return rows, columns


def _shrunk(mask: Bools, pixels: Array, across: Span, down: Span, own: tuple[slice, slice]) -> Bools:
    """The own part of a mask that spans the window, in the overview's pixels."""
    x, y = mask.shape[1] / pixels.shape[1], mask.shape[0] / pixels.shape[0]
    box = ((across[1] - across[0]) * x, (down[1] - down[0]) * y, (across[2] - across[0]) * x, (down[2] - down[0]) * y)
    size = (own[1].stop - own[1].start, own[0].stop - own[0].start)
    box = (box[0], box[1], min(box[2], mask.shape[1]), min(box[3], mask.shape[0]))
    return np.asarray(Image.fromarray(mask * np.uint8(255)).resize(size, Image.Resampling.BOX, box)) > 127


def _once(at_seams: list[tuple[Cells, int]], radius: float) -> Cells:
    """Of the sightings of one nucleus from several windows, the surest."""
    cells = Cells.joined([own for own, _ in at_seams])
    window: Ints = np.repeat([number for _, number in at_seams], [len(own) for own, _ in at_seams])
    kept = np.ones(len(cells), bool)
    neighbours = KDTree(cells.xy).query_ball_point(cells.xy, radius) if len(cells) else []
    for index in np.argsort(-cells.confidence, kind="stable"):
        if kept[index]:
            kept[[other for other in neighbours[index] if window[other] != window[index]]] = False
    return cells[kept]
