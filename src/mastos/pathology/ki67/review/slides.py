"""One slide under review: its cells as they now stand, and what follows from them and from the model's files."""

import math
import threading
from collections.abc import Callable
from dataclasses import asdict, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import shapely
from shapely.geometry.base import BaseGeometry

from mastos.core.errors import bad_input
from mastos.core.raster import filled, outline
from mastos.pathology.ki67.counted import Counted, read_counted
from mastos.pathology.ki67.deconvolution import Deconvolution
from mastos.pathology.ki67.nuclei.annotations import LARGEST_FIELD_MM2
from mastos.pathology.ki67.nuclei.cells import Cells
from mastos.pathology.ki67.nuclei.pieces import find_pieces, numbered, sections
from mastos.pathology.ki67.nuclei.statistics import HotSpot, hot_spot
from mastos.pathology.ki67.review.counts import Corrected
from mastos.pathology.ki67.settings import DeconvolutionSettings
from mastos.pathology.slides.quality import QUALITY, QualityMap
from mastos.pathology.slides.region import read_region
from mastos.pathology.slides.tiles import downsample_to
from mastos.pathology.slides.viewer import OpenSlide

_LARGEST_ADDED_MM = 2.0
_USUAL_GLASS = np.full(3, 240.0)


class Version:
    """A slide's count at one moment. What takes long is worked out once, when it is first asked for."""

    def __init__(self, counted: Counted, quality: QualityMap | None, hot_spot_cells: int) -> None:
        self.counted, self.quality, self.hot_spot_cells = counted, quality, hot_spot_cells
        # A screen asks for the circle and for the score at once.
        self._lock = threading.Lock()

    @classmethod
    def read(cls, store: Path, key: str, hot_spot_cells: int) -> "Version":
        """Return a stored count. One by a model of release 0.1.0 has no quality map."""
        quality = QualityMap.read(path) if (path := store / f"{key}{QUALITY}").exists() else None
        return cls(read_counted(store, key), quality, hot_spot_cells)

    @property
    def spot(self) -> HotSpot | None:
        """Its hot spot, in µm."""
        with self._lock:
            return self._spot

    @cached_property
    def _spot(self) -> HotSpot | None:
        if self.counted.sample:
            return None
        cells = self.counted.cells
        return hot_spot(cells.xy.astype(float) * self.counted.facts["mpp"], cells.positive, self.hot_spot_cells)

    @cached_property
    def with_pieces(self) -> Counted:
        """The count with the pieces of tissue that are left, and whether one of those still looks like a control."""
        facts = self.counted.facts
        if not (self.quality and len(facts.get("pieces", [])) > 1):
            return self.counted
        pieces, has_control = find_pieces(self.counted.cells, self.quality, facts["mpp"])
        found = {"pieces": list(map(asdict, pieces)), "has_control": facts["has_control"] and has_control}
        return replace(self.counted, facts=facts | found)


class ReviewedSlide(Corrected):
    """A slide's corrected cells, with its row, its image and the quality map that the model made of it."""

    def __init__(self, model: Version, row: dict[str, str], opened: Callable[[], OpenSlide]) -> None:
        super().__init__(model.counted)
        self.before, self.quality, self.row, self.opened = model, model.quality, row, opened
        self._after = (0, model)

    @property
    def after(self) -> Version:
        """The count with the events that have been played."""
        if self._after[0] != self.played:
            counted = replace(self.model, cells=self.cells())
            self._after = (self.played, Version(counted, self.quality, self.before.hot_spot_cells))
        return self._after[1]

    @cached_property
    def image(self) -> BaseGeometry:
        """The box of the whole image."""
        return shapely.box(0, 0, *self.opened().size)

    @cached_property
    def region(self) -> BaseGeometry:
        """What the model was given to count, or as much of that as its sample holds."""
        given = read_region(Path(self.row["region"]), self.opened().slide) if self.row.get("region") else self.image
        return given & self.model.sample.area if self.model.sample else given

    @property
    def uncounted(self) -> str:
        """What pictures call the rest of the image."""
        return "not in the sample" if self.model.sample else "outside the region"

    @property
    def described(self) -> dict[str, Any]:
        """What an export needs to know of the image, which it does not open."""
        is_field = self.image.area * self.opened().mpp ** 2 <= LARGEST_FIELD_MM2 * 1e6
        return {"area": shapely.to_wkt(self.region, 2), "is_field": is_field, "corner": self.opened().slide.corner}

    def piece_at(self, x: float, y: float) -> BaseGeometry:
        """Return the piece of tissue at a place, with any hollow in it that holds no other piece."""
        if not self.quality or len(self.model.facts.get("pieces", [])) < 2:
            raise bad_input("several pieces of tissue", "only one", "Drag around the control with X.")
        pieces, pixel = numbered(sections(self.quality, self.model.facts["mpp"])), self.quality.downsample
        if not (number := Cells.of([(x, y)], [0]).on(pieces, pixel)[0]):
            raise bad_input("a piece of tissue", "glass", "Click on the control.")
        return outline(filled(pieces == number) & np.isin(pieces, (0, number)), pixel)

    def proposed_in(self, area: BaseGeometry) -> Cells:
        """Return the nuclei that colour deconvolution finds in an area, where the model saw no tumour."""
        slide, detector, facts = self.opened().slide, Deconvolution(DeconvolutionSettings()), self.model.facts
        scale = downsample_to(slide, detector.mpp)
        left, top, right, bottom = (value / scale for value in area.bounds)
        if (side := max(right - left, bottom - top) * detector.mpp / 1000) > _LARGEST_ADDED_MM:
            expected = f"a region of at most {_LARGEST_ADDED_MM:g} mm across"
            raise bad_input(expected, f"{side:.1f} mm", "Add it in parts.")
        (x, y), (width, height) = (max(0, int(left) - 32), max(0, int(top) - 32)), slide.size_at(scale)
        size = (min(math.ceil(right) + 32, width) - x, min(math.ceil(bottom) + 32, height) - y)
        glass = np.array(facts.get("glass", _USUAL_GLASS))
        found = detector(slide.salvage((x, y), size, scale)[0], glass).cells.moved(scale, (x, y))
        kept = shapely.intersects_xy(area, found.xy)
        return found[kept if self.model.tumour is None else kept & ~found.on(self.model.tumour, facts["downsample"])]
