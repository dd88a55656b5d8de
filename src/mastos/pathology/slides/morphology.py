"""Measuring the shapes in a mask."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import ndimage

from mastos.core.arrays import Bools, Floats, Ints

_TOUCHING = np.ones((3, 3), bool)


def across(size_um: float, mpp: float) -> int:
    """Return the odd number of pixels, at least three, that is nearest to a length."""
    return max(3, round(size_um / mpp) | 1)


@dataclass(frozen=True)
class Components:
    """The connected pieces of a mask, with the measures of each in pixels. Number 0 is what lies between them."""

    labels: Ints
    area: Ints
    height: Ints
    breadth: Ints
    thickness: Floats
    """That of a stroke with the piece's area and outline, whether it is straight, bent or closed."""

    @classmethod
    def of(cls, mask: Bools) -> Self:
        """Find and measure them."""
        labels, count = ndimage.label(mask, _TOUCHING)
        area = np.bincount(labels[mask], minlength=count + 1)
        outline = np.bincount(labels[mask & ~ndimage.minimum_filter(mask, 3)], minlength=count + 1)
        boxes = [(0, 0), *((y.stop - y.start, x.stop - x.start) for y, x in ndimage.find_objects(labels))]
        height, breadth = np.transpose(boxes)
        return cls(labels, area, height, breadth, 2 * area / np.maximum(outline, 1))

    @property
    def length(self) -> Floats:
        """The diagonal of each piece's box."""
        return np.hypot(self.height, self.breadth)

    def share_of(self, mask: Bools) -> Floats:
        """Return how much of each piece the mask covers."""
        return np.bincount(self.labels[mask], minlength=len(self.area)) / np.maximum(self.area, 1)

    def where(self, chosen: Bools) -> Bools:
        """Return the mask of the chosen pieces."""
        return (chosen & (self.area > 0))[self.labels]


def widened(mask: Bools, size: int) -> Bools:
    """Return the mask grown by a square of this side. Most masks of artefacts are empty, and cost nothing."""
    return ndimage.maximum_filter(mask, size) if mask.any() else mask
