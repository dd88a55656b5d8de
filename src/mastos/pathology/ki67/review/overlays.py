"""What is drawn over a Ki67 slide, other than its cells."""

import shapely

from mastos.pathology.ki67 import doubts
from mastos.pathology.ki67.nuclei.pieces import Piece
from mastos.pathology.ki67.review.slides import ReviewedSlide, Version
from mastos.report.scores import percent
from mastos.view.images import Layer, mask_shapes, shape

GREEN, PURPLE = "#009e73", "#cc79a7"
_LEFT_OUT = {"colour": "#000", "wash": "#0005", "dash": [8, 5]}
_STYLES = {"exclude": _LEFT_OUT, "control": _LEFT_OUT | {"label": "control"}}
_STYLES |= {"include": {"colour": GREEN, "dash": [8, 5]}, "check": {"label": "checked"}, "replace": {}}


def regions(slide: ReviewedSlide) -> Layer:
    """Return what lies outside the row's region, the reviewer's own areas, and the fields of a weighted count."""
    outside = slide.image - slide.region - slide.drawn("include")
    shapes = [shape(outside, colour="#666", wash="#8888", label=slide.uncounted)] if outside.area else []
    shapes += [shape(event.area, **_STYLES[event.kind]) for event in slide.areas]
    for name, cells in slide.cells_by_field().items():
        shapes.append(shape(shapely.MultiPoint(cells.xy).convex_hull.buffer(12 / slide.opened().mpp, 4), label=name))
    return {"shapes": shapes}


def tumour(model: Version) -> Layer:
    """Return what the model took for tumour."""
    return {"shapes": mask_shapes(model.counted.tumour, model.counted.facts.get("downsample", 1))}


def hot_spot(count: Version) -> Layer:
    """Return the slide's own hot spot."""
    spot, mpp = count.spot, count.counted.facts["mpp"]
    return {"shapes": [shape(shapely.Point(spot.x / mpp, spot.y / mpp).buffer(spot.radius / mpp))] if spot else []}


def pieces(count: Version) -> Layer:
    """Return each piece's own score, if there are several, and nothing but a control spoils them."""
    counted = count.with_pieces
    own = [Piece(**piece) for piece in counted.facts["pieces"]] if doubts.described([counted])["piece_scores"] else []
    return {"labels": [{"x": piece.x, "y": piece.y, "text": percent(piece.score)} for piece in own]}
