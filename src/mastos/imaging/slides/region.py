"""The part of a slide that a pathologist outlined."""

import re
from pathlib import Path

import numpy as np
import shapely
from shapely.geometry.base import BaseGeometry

from mastos.imaging.slides.qupath import Shape, read_shapes
from mastos.imaging.slides.slide import Overview
from mastos.imaging.slides.source import Box
from mastos.runtime.arrays import Bools
from mastos.runtime.errors import bad_input

_TUMOUR = re.compile(r"((invasive )?(tumou?r|carcinoma|cancer)|invasive|idc|ilc)([ _](area|region|nest|cells?))?")
_NEUTRAL = re.compile(r"|region|roi")
_LEFT_OUT = re.compile(r"ignore|exclu|art[ei]fact|uncertain")
_OTHER_TISSUE = re.compile(
    r"strom|necro|immune|lymph|other|normal|benign|situ|[dl]cis|fat|adipos|fold|blood|vessel|non.?tumou?r|tumou?r.?free"
)


def is_tumour(name: str) -> bool:
    """QuPath writes a subclass after a colon: `Tumor: Positive` is tumour, and `Tumor: DCIS` is not."""
    main, _, subclass = name.casefold().partition(":")
    return bool(_TUMOUR.fullmatch(main.strip())) and not (_OTHER_TISSUE.search(subclass) or is_left_out(subclass))


def is_left_out(name: str) -> bool:
    return bool(_LEFT_OUT.search(name.casefold()))


def is_neutral(name: str) -> bool:
    return bool(_NEUTRAL.fullmatch(name.casefold().rstrip("*")))


def require_known(areas: list[Shape], path: Path) -> None:
    """A class of unknown meaning could be the tumour, or the very thing to leave out."""
    names = {area.name for area in areas if not _OTHER_TISSUE.search(area.name.casefold())}
    if unknown := sorted(name for name in names if not (is_tumour(name) or is_neutral(name) or is_left_out(name))):
        expected = "outlines of class Tumor, Region*, Ignore*, Stroma, Necrosis, Immune cells, Other or none"
        raise bad_input(expected, ", ".join(map(repr, unknown)), "Rename the class.", path)


def read_region(path: Path, bounds: Box) -> BaseGeometry:
    """In QuPath's coordinates. Tumour if any is outlined, else the unclassified outlines, less every other class."""
    areas = [shape for shape in read_shapes(path) if shape.geometry.area and not shape.is_detection]
    if not areas:
        raise bad_input("an outlined area", "no polygon annotation", "Outline the region, and export it.", path)
    require_known(areas, path)
    whole = shapely.box(0, 0, bounds.width, bounds.height)
    kept = [area for area in areas if is_tumour(area.name)] or [area for area in areas if is_neutral(area.name)]
    kept = kept or [Shape(whole, "", False, None)]
    outlined = _union(kept)
    if outlined.intersection(whole).area < outlined.area / 2:
        expected = f"outlines within the slide's {bounds.width:.0f} × {bounds.height:.0f} px"
        found = f"some that reach {outlined.bounds[2]:.0f}, {outlined.bounds[3]:.0f}"
        raise bad_input(expected, found, "Check that the file belongs to this slide.", path)
    return less_other_tissue(kept, areas).intersection(whole)


def less_other_tissue(kept: list[Shape], areas: list[Shape]) -> BaseGeometry:
    """Stroma that was outlined around a nest of tumour does not cancel the nest. What is to be ignored does."""
    holes = [
        area.geometry.difference(
            _union([k for k in kept if not is_left_out(area.name) and k.geometry.within(area.geometry)])
        )
        for area in areas
        if not (is_tumour(area.name) or is_neutral(area.name))
    ]
    return _union(kept).difference(shapely.union_all(holes))


def _union(shapes: list[Shape]) -> BaseGeometry:
    return shapely.union_all([shape.geometry for shape in shapes])


def region_mask(region: BaseGeometry, overview: Overview) -> Bools:
    """Which of the overview's pixels have their centres in the region."""
    height, width = overview.damaged.shape
    shapely.prepare(region)
    x, y = ((np.arange(count) + 0.5) * overview.downsample for count in (width, height))
    return shapely.contains_xy(region, x[None, :], y[:, None])
