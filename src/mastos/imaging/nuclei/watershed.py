"""Parting nuclei that touch."""

import numpy as np
from scipy import ndimage
from skimage.segmentation import watershed

from mastos.runtime.arrays import Bools, Ints

_SMOOTHING_UM, _NEAREST_CENTRES_UM = 1.0, 3.5


def split_touching(mask: Bools, mpp: float) -> Ints:
    """A number for each nucleus, cut at the necks between the mask's widest places."""
    depth = ndimage.gaussian_filter(ndimage.distance_transform_edt(mask).astype(np.float32), _SMOOTHING_UM / mpp) * mask
    peaks = mask & (depth == ndimage.maximum_filter(depth, 2 * round(_NEAREST_CENTRES_UM / mpp) + 1))
    labels = watershed(-depth, ndimage.label(peaks, np.ones((3, 3)))[0], mask=mask)
    # A small piece beside a large one has no peak of its own.
    rest = ndimage.label(mask & (labels == 0))[0]
    return np.where(rest, rest + labels.max(), labels)
