"""One lesion on one mammogram, from its files to its features."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from mastos.core.arrays import Bools
from mastos.core.raster import Spacing
from mastos.mammography.images.mammogram import Mammogram, read_mammogram
from mastos.mammography.lesions.features import margin_features, radiomics_features
from mastos.mammography.lesions.masks import read_mask
from mastos.mammography.lesions.patch import Patch, cut_patch, perturb, plain_patch
from mastos.mammography.lesions.presence import (
    NO_CLUSTER,
    NO_MASS,
    Finding,
    check_conspicuity,
    check_place,
    check_reach,
)
from mastos.mammography.lesions.segmentation import Box, Point, ellipse_at, segment, without_strays
from mastos.mammography.settings import LesionSettings, SegmentationSettings

ALGORITHM_VERSION = 1
"""Part of each stored result's key and of each bundle. Raise it with any change to what a lesion measures."""


@dataclass(frozen=True)
class Lesion:
    """A mammogram's file, and how a lesion is marked on it."""

    file: Path
    spacing_mm: Spacing | None = None
    mask: Path | None = None
    mask_segment: int | None = None
    box: Box | None = None
    seed: Point | None = None
    calcification: bool = False
    may_be_isodense: bool = False
    """Whether it is a distortion or an asymmetry, which need be no brighter than the tissue around it."""


@dataclass(frozen=True)
class Measurement:
    """A lesion's mask, patch and features, with its flags, or the reason why it has no features."""

    mask: Bools
    patch: Patch
    features: list[dict[str, float]]
    """The features of the mask itself, then those of each perturbation of it."""
    is_cropped: bool
    """Whether the image shows no air around a breast."""
    flags: list[str]
    withheld: str = ""


def measure(
    lesion: Lesion,
    settings: LesionSettings,
    read: Callable[[Path, Spacing | None], Mammogram] = read_mammogram,
) -> Measurement:
    """Outline and measure a lesion. A given mask is used before a box, and a box before a seed point."""
    image = read(lesion.file, lesion.spacing_mm)
    mask, finding = outline(image, lesion, settings.segmentation)
    is_cropped, flags = image.breast.air is None, [*image.flags, *filter(None, [finding.flag])]
    if finding.withheld:
        return Measurement(mask, plain_patch(image, mask), [], is_cropped, flags, finding.withheld)
    patch = cut_patch(image, mask, settings.radiomics.pixel_mm)
    variants = [patch, *(perturb(patch, settings.perturbation_mm) if settings.perturbation_mm else [])]
    features = [
        radiomics_features(variant, settings.radiomics) | (margin_features(variant) if settings.margin else {})
        for variant in variants
    ]
    return Measurement(mask, patch, features, is_cropped, flags)


def outline(image: Mammogram, lesion: Lesion, settings: SegmentationSettings) -> tuple[Bools, Finding]:
    """Return the lesion's mask, and what speaks against there being a lesion in it."""
    if lesion.mask:
        mask = read_mask(lesion.mask, image, lesion.mask_segment)
        mask = mask if lesion.calcification else without_strays(mask, image.spacing_mm)
        if (finding := check_place(image, mask, "mask")).withheld or lesion.calcification:
            return mask, finding
        return mask, check_conspicuity(image, mask, "mask", must_stand_out=False)

    mask = segment(image, settings, lesion.box, lesion.seed, lesion.calcification)
    box, mark = lesion.box, "box" if lesion.box else "place of the seed point"
    centre = (box[0] + box[2] / 2, box[1] + box[3] / 2) if box else lesion.seed
    if not mask.any():
        # A reviewer must still see where it was looked for.
        mask, nothing = ellipse_at(image, settings, box, lesion.seed), NO_CLUSTER if lesion.calcification else NO_MASS
        return mask, check_place(image, mask, mark, centre) | Finding(f"the {mark} {nothing}")
    if (finding := check_place(image, mask, mark, centre)).withheld or lesion.calcification:
        return mask, finding
    # The limits hold for the contour, so it decides whichever method gives the mask.
    by_contour = settings.model_copy(update={"method": "contour"})
    contour = mask if settings == by_contour else segment(image, by_contour, box, lesion.seed)
    contour = contour if contour.any() else mask
    finding = check_conspicuity(image, contour, mark, must_stand_out=not lesion.may_be_isodense)
    return mask, finding if box else finding | check_reach(image, contour, mark)
