"""The pictures of a Ki67 slide in its signed report."""

import numpy as np
import shapely
from PIL import Image

from mastos.pathology.ki67.drawing import draw_cells, draw_hot_spot
from mastos.pathology.ki67.nuclei.statistics import HotSpot
from mastos.pathology.ki67.review.slides import ReviewedSlide
from mastos.pathology.slides.pictures import BLACK, GREEN, LEFT_OUT_COLOURS
from mastos.pathology.slides.region import rasterise

# Beyond this, single nuclei cannot be judged in a picture of the whole.
_LARGEST_FIELD_UM, _CLOSE_UP_UM = 600, 400
_GREY = (150, 150, 150)


def figures_of(state: ReviewedSlide, spot: HotSpot | None, synthetic: bool) -> dict[str, Image.Image]:
    """Return the slide with its cells and all that was left out and, if it is large, close-ups of what was counted."""
    opened, cells = state.opened(), state.cells()
    whole, excluded = opened.canvas(), state.image - state.counted_area(state.image)
    if len(cells):
        draw_cells(whole, cells, None, 1)
    for name, mask in state.quality.left_out.items() if state.quality else ():
        whole.outline(mask, state.before.counted.facts["downsample"], LEFT_OUT_COLOURS[name], name, wash=70)
    for name, area, colour, wash in (
        (state.uncounted, state.image - state.counted_area(state.region) - excluded, _GREY, 130),
        ("excluded", excluded, BLACK, 90),
        ("added", state.drawn("include") - excluded, GREEN, 0),
    ):
        if area.area:
            whole.outline(rasterise(area, whole.size[::-1], 1 / whole.zoom), 1 / whole.zoom, colour, name, wash)
    draw_hot_spot(whole, spot)
    figures = {"The whole image, with the cells that count." if len(cells) else "The whole image.": whole}
    if max(opened.size) * opened.mpp > _LARGEST_FIELD_UM:
        places = {f"Field {name}.": own.xy.mean(axis=0) for name, own in state.cells_by_field().items()}
        places |= {"The hot spot.": np.array([spot.x, spot.y]) / opened.mpp} if spot else {}
        for caption, centre in places.items():
            figures[caption] = close_up = opened.close_up(centre, _CLOSE_UP_UM / opened.mpp)
            own = cells.moved(1, tuple(np.subtract(opened.slide.bounds[:2], close_up.bounds[:2])))
            draw_cells(close_up, own[shapely.intersects_xy(shapely.box(0, 0, *close_up.bounds.size), own.xy)], None, 1)
    return {caption: canvas.finished(synthetic) for caption, canvas in figures.items()}
