"""Pictures of counted nuclei."""

import numpy as np
from PIL import ImageFont

from mastos.core.arrays import Bools
from mastos.pathology.ki67.nuclei.cells import Cells
from mastos.pathology.ki67.nuclei.pieces import Piece
from mastos.pathology.ki67.nuclei.statistics import HotSpot, Squares
from mastos.pathology.slides.pictures import BLACK, BLUE, GREEN, VERMILION, Canvas
from mastos.pathology.slides.tiles import Tiles
from mastos.report.scores import percent

_MOST_DOTS = 150_000


def draw_cells(canvas: Canvas, cells: Cells, tumour: Bools | None, downsample: float) -> None:
    """Draw the tumour, and a dot for each cell. `cells` are in level-0 pixels from the corner of the scanned area."""
    if tumour is not None:
        canvas.outline(tumour, downsample, GREEN, "tumour", wash=22)
    radius = float(np.clip(2 * canvas.zoom / (canvas.mpp or 1), 0, 4))
    rim = "white" if radius > 2.5 else None
    # In random order, so that neither class hides the other at low power.
    shown = cells[np.random.default_rng(0).permutation(len(cells))[:_MOST_DOTS]]
    for (x, y), positive in zip((shown.xy * canvas.zoom).tolist(), shown.positive, strict=True):
        colour = VERMILION if positive else BLUE
        if radius < 1:
            canvas.draw.point((x, y), colour)
        else:
            canvas.draw.ellipse((x - radius, y - radius, x + radius, y + radius), colour, rim)
    canvas.explain(f"{cells.positive.sum():,} positive", VERMILION)
    canvas.explain(f"{(~cells.positive).sum():,} negative", BLUE)


def draw_hot_spot(canvas: Canvas, spot: HotSpot | None) -> None:
    """Draw the circle of the hot spot, if there is one."""
    if spot and canvas.mpp:
        x, y, radius = (value / canvas.mpp * canvas.zoom for value in (spot.x, spot.y, spot.radius))
        for width, colour in ((4, (255, 255, 255)), (2, BLACK)):
            reach = max(radius, 5) + width / 2
            canvas.draw.ellipse((x - reach, y - reach, x + reach, y + reach), outline=colour, width=width)
        canvas.explain(f"hot spot {percent(spot.score)}", BLACK)


def draw_pieces(canvas: Canvas, pieces: list[Piece]) -> None:
    """Write its own score on each piece of tissue, if there are several."""
    font = ImageFont.load_default(16)
    for piece in pieces if len(pieces) > 1 else []:
        place, score = (piece.x * canvas.zoom, piece.y * canvas.zoom), percent(piece.score)
        canvas.draw.text(place, score, "black", font, "mm", stroke_width=3, stroke_fill="white")


def draw_local_scores(canvas: Canvas, squares: Squares) -> None:
    """Colour each square by its Ki67 index."""
    mpp, corner = canvas.mpp or 1, (canvas.bounds.x, canvas.bounds.y)
    tiles = Tiles(np.rint(squares.corners / mpp + corner).astype(int), round(squares.side / mpp))
    canvas.heat(tiles, squares.scores / 100, "Ki67 from 0 to 100%, where a square has 20 cells or more")
