"""How blurred a picture is, from the width of its strongest edges."""

import numpy as np
from scipy import special

from mastos.core.arrays import Array, Floats

_NEAR, _FAR = 1, 5
_ROW_STEP, _POWER = 2, 4
_FAINTEST_EDGE = 4.0


def _ratios(widths: Floats) -> Floats:
    """Return what `blur_px` measures on a straight edge under a Gaussian blur of each of these widths."""
    edges = special.ndtr(np.arange(-80, 80, 0.1) / widths[:, None])
    near, far = (((edges[:, 10 * lag :] - edges[:, : -10 * lag]) ** _POWER).sum(axis=1) for lag in (_NEAR, _FAR))
    return far / near


_WIDTHS = np.geomspace(0.1, 16, 60)
_RATIOS = _ratios(_WIDTHS)


def blur_px(pixels: Array, block_px: int) -> Floats:
    """Return the standard deviation of the blur in each block of about this side. It is NaN where no edge shows.

    Across a sharp edge, neighbours differ nearly as much as pixels further apart. A high power of the differences lets
    the strongest edges decide, and not the noise.
    """
    green = pixels[..., 1]
    counts = [max(1, round(side / block_px)) for side in green.shape]
    (near, far), (near_down, far_down) = _sums(green, counts), _sums(green.T, counts[::-1])
    near, far = near + near_down.T, far + far_down.T
    has_edges = far * _ROW_STEP * counts[0] * counts[1] / (2 * green.size) > _FAINTEST_EDGE**_POWER
    return np.where(has_edges, np.interp(far / np.maximum(near, 1), _RATIOS, _WIDTHS), np.nan)


def _sums(values: Array, counts: list[int]) -> list[Floats]:
    """Return each block's sums of the near and the far differences along its rows."""
    rows = values[::_ROW_STEP].astype(np.float32)
    if rows.shape[1] <= _FAR:
        return [np.zeros(counts)] * 2
    tops, borders = np.arange(counts[0]) * len(rows) // counts[0], np.linspace(0, rows.shape[1] - _FAR, counts[1] + 1)
    left, right, sums = borders[:-1].astype(int), borders[1:].astype(int), []
    for lag in (_NEAR, _FAR):
        powers = np.square(np.square(rows[:, lag:] - rows[:, :-lag]))
        running = np.pad(np.add.reduceat(powers, tops).cumsum(axis=1, dtype=float), ((0, 0), (1, 0)))
        # Both kinds of difference must span the same pixels, or an edge at a block's border would count for one alone.
        sums.append(running[:, right + _FAR - lag] - running[:, left])
    return sums
