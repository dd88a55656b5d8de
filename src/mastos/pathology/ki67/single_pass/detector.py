"""The single-pass network as a detector: from its maps to cells and a tumour region."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy import ndimage, special

from mastos.core.arrays import Array, Floats
from mastos.pathology.ki67.learning.thresholds import FAINTEST
from mastos.pathology.ki67.nuclei.cells import Cells, Found, Kind

STRIDE = 2
CENTRE, POSITIVE, TUMOUR = range(3)
_SMOOTHING_UM, _NEAREST_CENTRES_UM = 0.6, 2.5


@dataclass(frozen=True)
class SinglePassDetector:
    """Called with an RGB image, it returns the nuclei and the tumour region that the network finds there."""

    logits: Callable[[Array], Floats]
    """The network, in PyTorch or as a graph. It takes one image in a batch, of sides that are multiples of 16."""
    mpp: float
    thresholds: tuple[float, float] = (FAINTEST, FAINTEST)
    """The least height of a positive centre, and of a negative one."""
    within_tumour: bool = False
    """Whether it learnt from drawn outlines, so that its region can overrule its centres."""
    nucleus_um: float | None = None
    finds: str = "tumour nuclei"
    averages: bool = False
    """Whether it looks at four turns and mirror images of each picture."""

    def averaging(self) -> Self:
        """Return the detector that takes four times as long, and whose cells depend less on chance."""
        return replace(self, averages=True)

    def maps(self, pixels: Array) -> Floats:
        """Return the centre, class and tumour maps as logits."""
        if not self.averages:
            return self._maps(pixels)
        # With even sides, the maps of all views lie on one grid.
        even = np.pad(pixels, ((0, len(pixels) % STRIDE), (0, pixels.shape[1] % STRIDE), (0, 0)), "edge")
        return np.mean([_turned(self._maps(_turned(even, view, (0, 1))), view, (1, 2)) for view in range(4)], axis=0)

    def _maps(self, pixels: Array) -> Floats:
        height, width = pixels.shape[:2]
        padded = np.pad(pixels, ((0, -height % 16), (0, -width % 16), (0, 0)), "symmetric")
        return self.logits(np.ascontiguousarray(padded)[None])[0, :, : -(-height // STRIDE), : -(-width // STRIDE)]

    def __call__(self, pixels: Array, glass: Floats | None = None) -> Found:
        maps, pixel_um = self.maps(pixels), STRIDE * self.mpp
        centres = ndimage.gaussian_filter(special.expit(maps[CENTRE]), _SMOOTHING_UM / pixel_um, mode="nearest")
        reach = 2 * max(1, int(_NEAREST_CENTRES_UM / pixel_um)) + 1
        y, x = np.nonzero((centres > FAINTEST) & (centres == ndimage.maximum_filter(centres, reach)))
        positive, height, tumour = maps[POSITIVE][y, x] > 0, centres[y, x], maps[TUMOUR] > 0
        kinds = np.where(positive, Kind.POSITIVE, Kind.NEGATIVE)
        xy = np.minimum(_summits(centres, x, y) * STRIDE, np.array(pixels.shape[1::-1]) - 0.5)
        cells = Cells.of(xy, kinds, height)
        kept = height >= np.where(positive, *self.thresholds)
        return Found(cells[kept & tumour[y, x] if self.within_tumour else kept], tumour)


def _turned(values: Array, view: int, axes: tuple[int, int]) -> Array:
    """Return one of four views, each of which undoes itself: as it is, upside down, and mirrored on either diagonal."""
    values = np.flip(values, axes) if view % 2 else values
    return np.swapaxes(values, *axes) if view > 1 else values


def _summits(heights: Floats, x: Array, y: Array) -> Floats:
    """Place each peak between pixels, at the top of a parabola through it and its neighbours."""
    around, x, y = np.pad(heights, 1, "reflect"), x + 1, y + 1
    shifts = [
        (after - before) / (2 * (2 * around[y, x] - after - before) + 1e-9)
        for before, after in ((around[y, x - 1], around[y, x + 1]), (around[y - 1, x], around[y + 1, x]))
    ]
    return np.column_stack([x - 0.5 + shifts[0], y - 0.5 + shifts[1]])
