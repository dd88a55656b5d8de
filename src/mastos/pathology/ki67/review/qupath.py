"""A review's cells and areas, from and to QuPath's GeoJSON."""

from contextlib import suppress
from pathlib import Path
from typing import Any

import shapely
from shapely.geometry.base import BaseGeometry

from mastos.cohort.files import ASSISTED
from mastos.core.errors import InputError, bad_input
from mastos.core.raster import outline
from mastos.pathology.ki67.counted import Counted
from mastos.pathology.ki67.inputs import SIGNED_AREA, core_of
from mastos.pathology.ki67.nuclei.annotations import LARGEST_CELL_UM2, read_annotations
from mastos.pathology.ki67.review.counts import Corrected, listed
from mastos.pathology.ki67.review.slides import ReviewedSlide
from mastos.pathology.slides.opening import open_slide
from mastos.pathology.slides.outlines import qupath
from mastos.pathology.slides.outlines.classes import REGION, is_left_out, is_neutral, is_tumour
from mastos.pathology.slides.quality import QualityMap
from mastos.pathology.slides.region import read_shapes
from mastos.pathology.slides.rows import stated_mpp
from mastos.pathology.slides.slide import Slide


def read_corrected(path: Path, reviewed: ReviewedSlide) -> tuple[BaseGeometry, list[list[float]], BaseGeometry]:
    """Return the area that a corrected file marks fully, the cells in that, and what the file takes out."""
    slide = reviewed.opened().slide
    marks = read_annotations(slide, path, within=core_of(slide, reviewed.row), corrects_a_count=True)
    if not (cells := listed(marks.cells[marks.cells.judged])):
        raise bad_input("cells of class Positive or Negative", "none", "Export all objects, the detections too.", path)
    # The model's own cells were rounded on their way out.
    allowed = (reviewed.region | reviewed.drawn("include")).buffer(2)
    if outside := int((~shapely.intersects_xy(allowed, marks.cells[marks.cells.judged].xy)).sum()):
        remedy = "Remove them, or first add their area in `mastos view`."
        if reviewed.model.sample:
            raise bad_input("cells within the sample's windows", f"{outside} outside them", "Remove those.", path)
        raise bad_input("cells within the row's region", f"{outside} outside it", remedy, path)
    return marks.counted, cells, _taken_out(path, slide, reviewed.model, marks.tumour)


def _taken_out(path: Path, slide: Slide, model: Counted, tumour: BaseGeometry) -> BaseGeometry:
    """Return what a file marks to be ignored, and what of the model's tumour lies outside the file's `tumour`."""
    shapes = [shape for shape in read_shapes(path, slide) if not shape.is_detection]
    areas = [shape for shape in shapes if shape.geometry.area * model.facts["mpp"] ** 2 > LARGEST_CELL_UM2]
    out = [area.geometry for area in areas if is_left_out(area.name)]
    out += [area.geometry - tumour for area in areas if not (is_neutral(area.name) or is_tumour(area.name))]
    # A sample's file has no outline of the model's tumour, so one that is drawn there corrects none.
    if model.tumour is not None and not model.sample and not tumour.is_empty:
        # The outline was smoothed on its way out.
        pixel = model.facts["downsample"]
        lost = outline(model.tumour, pixel) - tumour
        out.append(lost.buffer(-pixel).buffer(pixel))
    return shapely.union_all(out)


def checked_area(state: Corrected, counted: dict[str, Any], quality: QualityMap | None) -> BaseGeometry:
    """Return what was looked at cell by cell: all of a field, or the checked areas. `counted` describes the image.

    Cells go unmarked outside the row's region, on artefacts and in excluded areas. None of that is background.
    """
    region = shapely.from_wkt(counted["area"])
    if quality and quality.left_out:
        region -= outline(quality.marks, quality.downsample)
    area, checked = state.counted_area(region), state.drawn("check", "replace")
    return area if checked.is_empty and counted["is_field"] else checked & area


def write_checked(path: Path, state: Corrected, checked: BaseGeometry, corner: tuple[float, float]) -> None:
    """Write an area, and the cells that count within it, as annotations."""
    inside = state.within(checked)
    cells = state.cells(inside[state.counts[inside]])
    features = qupath.area(checked, "annotation", REGION, name=ASSISTED, metadata={"Mastos": SIGNED_AREA})
    for class_name, own in (("Positive", cells.positive), ("Negative", ~cells.positive)):
        features += qupath.points(cells.xy[own].astype(float), class_name, name=ASSISTED)
    qupath.write_features(path, features, corner)


def corner_of(row: dict[str, str]) -> tuple[float, float]:
    """Return the corner for a sign-off by release 0.1.0, which stored none. It is 0, 0 unless tiles are missing."""
    with suppress(InputError), open_slide(Path(row["file"]), stated_mpp(row), header_is_wrong=True) as slide:
        return slide.corner
    return 0, 0
