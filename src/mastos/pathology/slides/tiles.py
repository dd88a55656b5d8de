"""The grid of tiles over a slide's tissue."""

import math
from dataclasses import dataclass

import numpy as np
from PIL import Image

from mastos.core.arrays import Bools, Floats, Ints
from mastos.pathology.slides.slide import Overview, Slide
from mastos.pathology.slides.source import Box

_SNAP = 0.01
_MOST_MARKED = 0.1


@dataclass(frozen=True)
class Tiles:
    """Square tiles in level-0 pixels, with the x and y of their `corners` listed row by row."""

    corners: Ints
    side: int

    def box(self, index: int) -> Box:
        """Return the box of one tile."""
        x, y = self.corners[index].tolist()
        return Box(x, y, self.side, self.side)

    def __getitem__(self, chosen: Bools | Ints | slice) -> "Tiles":
        return Tiles(self.corners[chosen], self.side)

    def on(self, overview: Overview) -> Bools:
        """Return which of the overview's pixels the tiles cover."""
        mask, corners = np.zeros_like(overview.damaged), self.corners - (overview.bounds.x, overview.bounds.y)
        for left, top, right, bottom in np.rint(np.hstack([corners, corners + self.side]) / overview.downsample).astype(
            int
        ):
            mask[top:bottom, left:right] = True
        return mask


def downsample_to(slide: Slide, mpp: float) -> float:
    """Return the downsample that gives `mpp`. Within 1% of a power of two it is that power, to spare interpolation."""
    exact = mpp / slide.mpp
    power = 2.0 ** round(math.log2(exact))
    return power if abs(exact / power - 1) <= _SNAP else exact


def _shares(mask: Bools, overview: Overview, side: float) -> Floats:
    """Return the share of each square that the mask covers, on a grid of `side` level-0 pixels."""
    columns, rows = (math.ceil(length / side) for length in overview.bounds.size)
    width, height = columns * side / overview.downsample, rows * side / overview.downsample
    padded = Image.fromarray(mask.astype(np.uint8) * 255).crop((0, 0, math.ceil(width), math.ceil(height)))
    return np.asarray(padded.resize((columns, rows), Image.Resampling.BOX, (0, 0, width, height))) / 255


def tiles_over(wanted: Bools, marks: Bools, overview: Overview, side: int, least_share: float) -> Tiles:
    """Return the tiles of which `wanted` covers at least `least_share`, and artefacts at most a tenth."""
    keep = (_shares(wanted, overview, side) >= least_share) & (_shares(marks, overview, side) <= _MOST_MARKED)
    corners = np.argwhere(keep)[:, ::-1] * side + np.array([overview.bounds.x, overview.bounds.y], dtype=np.int64)
    return Tiles(corners, side)
