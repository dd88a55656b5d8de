"""Checking a reviewer's edit of a slide, and making the facts of its event."""

import math

import numpy as np
import shapely

from mastos.core.errors import bad_input
from mastos.pathology.ki67.inputs import core_of
from mastos.pathology.ki67.review.counts import listed
from mastos.pathology.ki67.review.slides import ReviewedSlide
from mastos.pathology.ki67.review.weighted import CELLS_A_FIELD, WeightedCount
from mastos.view.edits import AddCell, Area, ChangeCell, Control, Correction, Shares
from mastos.view.viewer import Facts

# The centres of two nuclei lie at least this far apart. Another detector may miss a centre by more.
TWO_CLICKS_UM, _TWO_DETECTORS_UM = 3.0, 5.0
_WHY_NOT_ELSEWHERE = "Cells that are picked by hand would bias a random sample. Count the slide in full instead."


def facts_of(edit: Correction, slide: ReviewedSlide, count: WeightedCount | None, aided: bool) -> tuple[Facts, str]:
    """Return an edit's facts for the journal, and what to tell the reviewer. `count` is any weighted one under way."""
    match edit:
        case AddCell():
            return _added(edit, slide) | (_in_a_field(edit.field, count) if count else {}), ""
        case ChangeCell():
            return _changed(edit, slide), ""
        case Area():
            return _drawn(edit, slide, proposes=aided)
        case Control():
            piece = slide.piece_at(edit.x, edit.y)
            return {"area": shapely.to_wkt(piece, 2)}, "That piece no longer counts."
        case Shares():
            if (total := sum(edit.shares.values())) and not math.isclose(total, 100):
                raise bad_input("shares that add up to 100%", f"{total:g}%", "Correct them.")
            return {"shares": {level: share for level, share in edit.shares.items() if share}}, ""
    return {}, ""


def _added(edit: AddCell, slide: ReviewedSlide) -> Facts:
    x, y, apart = round(edit.x, 1), round(edit.y, 1), round(TWO_CLICKS_UM / slide.opened().mpp, 2)
    if not shapely.intersects_xy(slide.image, x, y):
        raise bad_input("a cell on the slide", "one beside it", "Click on the nucleus.")
    if (sample := slide.model.sample) and not shapely.intersects_xy(sample.area, x, y):
        raise bad_input("a cell in the sample's windows", "one outside them", _WHY_NOT_ELSEWHERE)
    in_region = bool(shapely.intersects_xy(slide.region, x, y))
    if not slide.counts_at(x, y, in_region):
        raise bad_input("a cell where cells count", "one in an area that is left out", "Add that region first, with A.")
    if slide.are_taken(np.array([[x, y]]), apart)[0]:
        raise bad_input("a nucleus without a mark", "one that is counted already", "To change its class, flip it.")
    return {"cells": [[x, y, edit.positive]], "apart": apart, "in_region": in_region}


def _in_a_field(name: str, count: WeightedCount) -> Facts:
    if not (field := {own.name: own for own in count.fields}.get(name)):
        raise bad_input("a cell in a field of the weighted count", "one in none", "Choose the field first.")
    if field.cells >= CELLS_A_FIELD:
        raise bad_input(f"{CELLS_A_FIELD} cells in the field {name}", "one more", "Go on to the next field, with G.")
    return {"field": name}


def _changed(edit: ChangeCell, slide: ReviewedSlide) -> Facts:
    if edit.cell >= len(slide.x) or math.dist((slide.x[edit.cell], slide.y[edit.cell]), (edit.x, edit.y)) > 0.2:
        raise bad_input("the cell that was on the screen", "another model's", "Load the page again.")
    if slide.removed[edit.cell]:
        raise bad_input("a counted cell", "one that is removed already", "To bring it back, undo that.")
    return {"cell": edit.cell}


def _drawn(edit: Area, slide: ReviewedSlide, proposes: bool) -> tuple[Facts, str]:
    opened = slide.opened()
    # Beyond a microarray's core lies another patient's.
    area = edit.within(opened.size, core_of(opened.slide, slide.row))
    if edit.kind == "include" and (sample := slide.model.sample) and not (area := area & sample.area).area:
        raise bad_input("a region in the sample's windows", "one outside them", _WHY_NOT_ELSEWHERE)
    facts = {"area": shapely.to_wkt(area, 2), "size": opened.size}
    if edit.kind != "include" or not proposes:
        return facts, ""
    # All are kept, as the cells that some of them double may yet be undone.
    found, apart = slide.proposed_in(area), round(_TWO_DETECTORS_UM / opened.mpp, 2)
    new = int((~slide.are_taken(found.xy, apart, by_removed_cells=True)).sum()) if len(found) else 0
    said = f"Colour deconvolution proposed {new} more nuclei. Check them." if new else "Its cells count."
    return facts | {"cells": listed(found), "apart": apart}, said
