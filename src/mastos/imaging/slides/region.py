"""The part of a slide that a pathologist outlined."""

from pathlib import Path

import numpy as np
import shapely
from shapely.geometry.base import BaseGeometry

from mastos.imaging.slides.qupath import Shape, read_shapes
from mastos.imaging.slides.slide import Overview
from mastos.imaging.slides.source import Box
from mastos.runtime.arrays import Bools
from mastos.runtime.errors import bad_input

_TUMOUR = ("tumor", "tumour", "invasive")
_NEUTRAL = ("", "region", "roi")
_LEFT_OUT = ("ignore", "exclu", "artefact", "artifact")


def is_tumour(name: str) -> bool:
    return name.casefold().startswith(_TUMOUR) and "strom" not in name.casefold()


def is_left_out(name: str) -> bool:
    return name.casefold().startswith(_LEFT_OUT)


def is_neutral(name: str) -> bool:
    return name.casefold().rstrip("*") in _NEUTRAL


def read_region(path: Path, bounds: Box) -> BaseGeometry:
    """In QuPath's coordinates. Tumour if any is outlined, else the unclassified outlines, less every other class."""
    areas = [shape for shape in read_shapes(path) if shape.geometry.area and not shape.is_detection]
    if not areas:
        raise bad_input("an outlined area", "no polygon annotation", "Outline the region, and export it.", path)
    whole = shapely.box(0, 0, bounds.width, bounds.height)
    kept = [area for area in areas if is_tumour(area.name)] or [area for area in areas if is_neutral(area.name)]
    others = [area for area in areas if not (is_tumour(area.name) or is_neutral(area.name))]
    if not kept and (unclear := sorted({area.name for area in others if not is_left_out(area.name)})):
        remedy = "It is not clear whether they are to be read or left out. Classify them as Tumor or Ignore*."
        raise bad_input("outlines of class Tumor, Region*, Ignore* or none", ", ".join(unclear), remedy, path)
    outlined = _union(kept) if kept else whole
    if outlined.intersection(whole).area < outlined.area / 2:
        expected = f"outlines within the slide's {bounds.width:.0f} × {bounds.height:.0f} px"
        found = f"some that reach {outlined.bounds[2]:.0f}, {outlined.bounds[3]:.0f}"
        raise bad_input(expected, found, "Check that the file belongs to this slide.", path)
    # Stroma that was outlined around a nest of tumour does not cancel the nest.
    holes = [
        area.geometry.difference(_union([k for k in kept if k.geometry.within(area.geometry)]))
        if not is_left_out(area.name)
        else area.geometry
        for area in others
    ]
    return outlined.intersection(whole).difference(shapely.union_all(holes))


def _union(shapes: list[Shape]) -> BaseGeometry:
    return shapely.union_all([shape.geometry for shape in shapes])


def region_mask(region: BaseGeometry, overview: Overview) -> Bools:
    """Which of the overview's pixels have their centres in the region."""
    height, width = overview.damaged.shape
    shapely.prepare(region)
    x, y = ((np.arange(count) + 0.5) * overview.downsample for count in (width, height))
    return shapely.contains_xy(region, x[None, :], y[:, None])
