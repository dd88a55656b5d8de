"""Whether there is a lesion where one is marked. docs/benchmarks.md says how the limits were chosen."""

from dataclasses import dataclass

import numpy as np

from mastos.core.arrays import Bools
from mastos.mammography.images.mammogram import Mammogram
from mastos.mammography.lesions.conspicuity import conspicuity_of
from mastos.mammography.lesions.segmentation import Point

_CHECK = "Check that it belongs to this image, in pixels, with x running right and y down."
_OR_DRAW = "Check its place, or give a tight box or a mask if a lesion is there."
INVERTED = "its background is bright, so it is inverted, unprocessed or no mammogram. Export it as a viewer shows it."
OUTSIDE = f"lies outside the breast. {_CHECK}"
UNIFORM = f"holds one grey level, and no tissue. {_CHECK}"
DARK = (
    "is darker than the tissue around it, which a tumour is not. Check its place, and that the image is not inverted."
)
NO_MASS = f"holds no mass that stands out from the tissue around it. {_OR_DRAW}"
NO_CLUSTER = f"holds no cluster of calcifications. Check `lesion_type`. {_OR_DRAW}"
FAINT = "the lesion hardly stands out from the tissue around it, so check its outline"
WIDE = "the outline from the seed point is large, and may be that of normal tissue, so check it"

_LEAST_IN_BREAST, _MOST_OF_BREAST, _WIDE_MM2 = 0.5, 0.2, 625
_LEAST_SCORE, _CLEAR_SCORE = 0.28, 0.45
_LEAST_CONTRAST, _LEAST_SEPARATION = 0.015, 0.7


@dataclass(frozen=True)
class Finding:
    """Why a marked place gets no answer, or else any flag for its answer."""

    withheld: str = ""
    flag: str = ""

    def __or__(self, other: "Finding") -> "Finding":
        """Return the first reason of the two, or else the first flag."""
        withheld = self.withheld or other.withheld
        return Finding(withheld, "" if withheld else self.flag or other.flag)


def check_place(image: Mammogram, mask: Bools, mark: str, centre: Point | None = None) -> Finding:
    """Return what speaks against this outline being breast tissue. `centre` is that of its box, or its seed point."""
    if image.breast.is_inverted:
        return Finding(INVERTED)
    height, width = mask.shape
    filled = np.flatnonzero(mask.any(axis=1))
    rows, columns = np.nonzero(mask[filled[0] : filled[-1] + 1])
    rows += filled[0]
    shares = [image.breast.share_of(rows / height, columns / width)]
    if centre:
        shares.append(image.breast.share_of(np.array([centre[1] / height]), np.array([centre[0] / width])))
    if min(shares) < _LEAST_IN_BREAST:
        return Finding(f"the {mark} {OUTSIDE}")
    return Finding(f"the {mark} {UNIFORM}" if np.ptp(image.pixels[rows, columns]) == 0 else "")


def check_reach(image: Mammogram, mask: Bools, mark: str) -> Finding:
    """Return what speaks against the size of an outline that was found from a seed point.

    Where there is no mass, the steepest fall around a point is that of the gland, or that towards the skin.
    """
    if image.breast.air is not None and mask.mean() > _MOST_OF_BREAST * image.breast.region.mean():
        return Finding(f"the {mark} {NO_MASS}")
    return Finding(flag=WIDE if mask.sum() * np.prod(image.spacing_mm) > _WIDE_MM2 else "")


def check_conspicuity(image: Mammogram, mask: Bools, mark: str, must_stand_out: bool) -> Finding:
    """Return what speaks against this outline being a lesion.

    A mass that is only pointed at `must_stand_out`, or its outline would be made up. A drawn mask, a distortion and
    an asymmetry may be no brighter than the tissue around them, so they are only flagged.
    """
    if (seen := conspicuity_of(image, mask)) is None:
        return Finding(flag=FAINT)
    is_plain = seen.score < _LEAST_SCORE or seen.contrast < _LEAST_CONTRAST or seen.separation < _LEAST_SEPARATION
    if must_stand_out and is_plain:
        return Finding(f"the {mark} {NO_MASS}")
    if seen.score < -_CLEAR_SCORE and seen.separation < 1 - _LEAST_SEPARATION:
        return Finding(f"the {mark} {DARK}")
    return Finding(flag=FAINT if is_plain or seen.score < _CLEAR_SCORE else "")
