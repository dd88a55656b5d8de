"""From counted cells to the Ki67 index: global, weighted, at the hot spot, and across the slide. Lengths are µm."""

from dataclasses import dataclass

import numpy as np
from scipy.spatial import KDTree

from mastos.core.arrays import Array, Bools, Floats, Ints
from mastos.stats.intervals import LOGIT, Estimate, jackknife_of_sums
from mastos.stats.proportions import exact_interval

_REGION_SIDES_UM = (1000.0, 500.0, 250.0, 125.0, 62.5, 31.25)
_FEWEST_REGIONS = 12
_FEWEST_A_SQUARE, _SQUARE_SIDES_UM = 20, (250.0, 125.0, 62.5)
_WIDEST_HOT_SPOT_UM = 1000.0
_AREA_SQUARE_UM, _CELLS_TO_FILL_IT = 50.0, 4
_HOT_SPOT_STEP_UM, _CANDIDATES_AT_ONCE = 50.0, 2000


@dataclass(frozen=True)
class HotSpot:
    """The circle with the highest Ki67 index, and the indices of the cells in it."""

    score: float
    x: float
    y: float
    radius: float
    cells: Ints


@dataclass(frozen=True)
class Squares:
    """The local index, in each square of a grid that has enough cells."""

    side: float
    corners: Floats
    scores: Floats
    cells: Ints


def _squares(xy: Floats, side: float) -> tuple[Ints, Ints]:
    """Return the first cell of each occupied square, and each cell's square."""
    column, row = (xy // side).astype(np.int64).T
    return np.unique(row * 2**32 + column, return_index=True, return_inverse=True)[1:]


def percent_positive(xy: Floats, positive: Bools, slide: Array | None = None, by_area: bool = False) -> Estimate:
    """Return the Ki67 index, with an interval that leaves out whole regions in turn, since neighbours are alike.

    Regions are the largest squares of which there are, in effect, a dozen. Cells of two slides never share one.
    With `by_area`, each part of the tumour weighs by its area and not by its cells, as in a weighted global score.
    """
    apart = xy if slide is None else xy + np.outer(slide, (2**20, 0))
    weights = _areas(apart) if by_area else np.ones(len(xy))
    for side in _REGION_SIDES_UM:
        region = _squares(apart, side)[1]
        if len(xy) ** 2 >= _FEWEST_REGIONS * (np.bincount(region) ** 2).sum():
            break
    # Never narrower than if the cells were independent, which matters at 0% and for a few cells.
    terms, cells = np.column_stack([weights * positive, weights]), round(weights.sum() ** 2 / (weights**2).sum())
    hits = round(cells * np.average(positive, weights=weights))
    share = jackknife_of_sums(lambda sums: sums[:, 0] / sums[:, 1], terms, region).interval(LOGIT)
    share = share.covering(*exact_interval(hits, cells - hits))
    return Estimate(100 * share.value, 100 * share.low, 100 * share.high)


def _areas(xy: Floats) -> Floats:
    """Return the share of a small square that each cell stands for. A stray cell or two do not fill their square."""
    square = _squares(xy, _AREA_SQUARE_UM)[1]
    return 1 / np.maximum(np.bincount(square), _CELLS_TO_FILL_IT)[square]


def hot_spot(xy: Floats, positive: Bools, cells: int) -> HotSpot | None:
    """Return the most positive circle of `cells` cells, or None if no circle of up to 1 mm in radius holds so many."""
    if len(xy) < cells:
        return None
    tree = KDTree(xy)

    def positives(centres: Floats) -> Ints:
        distances, members = tree.query(centres, cells)
        return np.where(distances[:, -1] <= _WIDEST_HOT_SPOT_UM, positive[members].sum(axis=1), -1)

    def best_of(centres: Floats) -> tuple[int, Floats]:
        counts = np.concatenate(list(map(positives, np.array_split(centres, 1 + len(centres) // _CANDIDATES_AT_ONCE))))
        return int(counts.max()), centres[counts.argmax()]

    # First from one cell of every small square, then from every cell around the best of those.
    count, centre = best_of(xy[tree.query(best_of(xy[_squares(xy, _HOT_SPOT_STEP_UM)[0]])[1], cells)[1]])
    distances, members = tree.query(centre, cells)
    if count < 0:
        return None
    return HotSpot(100 * count / cells, float(centre[0]), float(centre[1]), float(distances[-1]), members)


def hottest(slides: list[tuple[Floats, Bools]], cells: int, spots: list[HotSpot | None] | None = None) -> float:
    """Return a case's hot-spot score. Fields too small for a hot spot of their own are pooled, the hottest first.

    `spots` are the slides' own hot spots, if those are known already.
    """
    everything = np.concatenate([positive for _, positive in slides])
    if len(everything) < cells:
        return np.nan
    spots = spots or [hot_spot(xy, part, cells) for xy, part in slides]
    pieces = [part[spot.cells] if spot else part for (_, part), spot in zip(slides, spots, strict=True) if len(part)]
    pieces.sort(key=lambda piece: -piece.mean())
    enough = int(np.searchsorted(np.cumsum([len(piece) for piece in pieces]), cells)) + 1
    candidates = [np.concatenate(pieces[:enough]), *(piece for piece in pieces if len(piece) >= cells), everything]
    return float(100 * max(candidate.mean() for candidate in candidates))


def local_scores(xy: Floats, positive: Bools) -> Squares:
    """Return the index in each square of the coarsest grid that has enough well-filled squares."""
    for side in _SQUARE_SIDES_UM:
        first, square = _squares(xy, side)
        cells = np.bincount(square)
        if (kept := cells >= _FEWEST_A_SQUARE).sum() >= _FEWEST_REGIONS or len(xy) < 4 * _FEWEST_A_SQUARE * kept.sum():
            break
    scores = 100 * np.bincount(square, positive)[kept] / cells[kept]
    return Squares(side, xy[first[kept]] // side * side, scores, cells[kept])


def heterogeneity(scores: Floats, cells: Ints) -> float:
    """Return the SD of the local index in points, less what counting a square's few cells would give by chance."""
    if len(scores) < 2:
        return np.nan
    mean = np.average(scores, weights=cells)
    between = (cells * (scores - mean) ** 2).sum() / (len(cells) - 1)
    within = (cells * scores * (100 - scores)).sum() / (cells - 1).sum()
    size = (cells.sum() - (cells**2).sum() / cells.sum()) / (len(cells) - 1)
    return float(np.sqrt(max(between - within, 0) / size))


def category(score: float) -> str:
    """Return the International Ki67 Working Group's category of a score: low, intermediate or high."""
    return "low" if score <= 5 else "high" if score >= 30 else "intermediate"
