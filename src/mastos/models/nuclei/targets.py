"""What the single-pass network should answer for a patch, and where that is known."""

import numpy as np
from scipy import ndimage
from scipy.spatial import KDTree

from mastos.imaging.nuclei.cells import TUMOUR_KINDS, UNCERTAIN_UM, Cells, Kind
from mastos.imaging.nuclei.patches import Patch
from mastos.runtime.arrays import Bools, Floats

_CENTRE_SD_UM = 1.3
_AROUND_CELLS_UM, _BETWEEN_CELLS_UM = 8.0, 12.0


def _distance(cells: Cells, shape: tuple[int, ...], mpp: float) -> Floats:
    """From each pixel's centre to the nearest cell, in µm."""
    pixels = np.indices(shape)[::-1].reshape(2, -1).T + 0.5
    found = KDTree(cells.xy).query(pixels, distance_upper_bound=2 * _BETWEEN_CELLS_UM / mpp)[0]
    return (found.reshape(shape) * mpp).astype(np.float32)


def derived_region(cells: Cells, shape: tuple[int, ...], mpp: float) -> Bools:
    """For want of an outline: the tumour cells with their surroundings, and the narrow gaps between them."""
    grown = _distance(cells[np.isin(cells.kind, TUMOUR_KINDS)], shape, mpp) <= _AROUND_CELLS_UM + _BETWEEN_CELLS_UM
    return grown if grown.all() else ndimage.distance_transform_edt(grown) * mpp > _BETWEEN_CELLS_UM


def targets_of(patch: Patch, mpp: float) -> Floats:
    """Six maps: the centres, the class and the region, then the weight of each. The class comes times its weight."""
    cells, shape = patch.cells, patch.counted.shape
    positive, negative, unjudged = (
        np.exp(-0.5 * (_distance(cells[cells.kind == kind], shape, mpp) / _CENTRE_SD_UM) ** 2) for kind in TUMOUR_KINDS
    )
    centres = np.maximum(np.maximum(positive, negative), unjudged)
    doubtful = (_distance(cells[cells.kind == Kind.UNCERTAIN], shape, mpp) < UNCERTAIN_UM) & (centres < 0.3)
    tumour = np.where(patch.outlined, patch.tumour, derived_region(cells, shape, mpp))
    weights = [patch.counted & ~doubtful, positive + negative, patch.outlined | patch.counted]
    return np.stack([centres, positive, tumour, *weights], dtype=np.float32)
