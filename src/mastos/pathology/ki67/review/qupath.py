"""A review's cells and areas, from and to QuPath's GeoJSON."""

from contextlib import suppress
from pathlib import Path

import shapely
from shapely.geometry.base import BaseGeometry

from mastos.cohort.files import ASSISTED
from mastos.core.errors import InputError
from mastos.core.raster import outline
from mastos.pathology.ki67.counted import Counted
from mastos.pathology.ki67.nuclei.annotations import LARGEST_CELL_UM2
from mastos.pathology.ki67.review.counts import Corrected
from mastos.pathology.slides.opening import open_slide
from mastos.pathology.slides.outlines import qupath
from mastos.pathology.slides.outlines.classes import REGION, is_left_out, is_neutral, is_tumour
from mastos.pathology.slides.region import read_shapes
from mastos.pathology.slides.rows import stated_mpp
from mastos.pathology.slides.slide import Slide
from mastos.view.journal import Event


def taken_out(path: Path, slide: Slide, model: Counted, tumour: BaseGeometry) -> BaseGeometry:
    """Return what a file marks to be ignored, and what of the model's tumour lies outside the file's `tumour`."""
    shapes = [shape for shape in read_shapes(path, slide) if not shape.is_detection]
    areas = [shape for shape in shapes if shape.geometry.area * model.facts["mpp"] ** 2 > LARGEST_CELL_UM2]
    out = [area.geometry for area in areas if is_left_out(area.name)]
    out += [area.geometry - tumour for area in areas if not (is_neutral(area.name) or is_tumour(area.name))]
    if model.tumour is not None and not tumour.is_empty:
        # The outline was smoothed on its way out.
        pixel = model.facts["downsample"]
        lost = outline(model.tumour, pixel) - tumour
        out.append(lost.buffer(-pixel).buffer(pixel))
    return shapely.union_all(out)


def write_checked(path: Path, state: Corrected, sign: Event, key: str) -> bool:
    """Write what was looked at cell by cell, if anything was: all of a field, or the checked areas of a slide."""

    def drawn(*kinds: str) -> BaseGeometry:
        return shapely.union_all([event.area for event in state.areas if event.kind in kinds])

    # Outside the region that the model was given, a cell without a mark was never looked at.
    stated, checked = sign.facts["counted"][key], drawn("check", "replace")
    counted = shapely.union_all([shapely.from_wkt(stated["area"]), drawn("include", "replace")])
    checked = counted if checked.is_empty and stated["is_field"] else checked & counted
    if checked.is_empty:
        return False
    inside = state.within(checked)
    cells = state.cells(inside[state.counts[inside]])
    features = qupath.area(checked, "annotation", REGION, name=ASSISTED)
    for class_name, own in (("Positive", cells.positive), ("Negative", ~cells.positive)):
        features += qupath.points(cells.xy[own].astype(float).round(1), class_name, name=ASSISTED)
    qupath.write_features(path, features, stated.get("corner") or _corner_of(sign.facts["rows"][key]))
    return True


def _corner_of(row: dict[str, str]) -> tuple[float, float]:
    """Return the corner for a sign-off by release 0.1.0, which stored none. It is 0, 0 unless tiles are missing."""
    with suppress(InputError), open_slide(Path(row["file"]), stated_mpp(row), header_is_wrong=True) as slide:
        return slide.corner
    return 0, 0
