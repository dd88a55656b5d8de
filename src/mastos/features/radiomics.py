"""PyRadiomics features of a 2D lesion."""

import logging
from typing import Any

import SimpleITK
from radiomics.featureextractor import RadiomicsFeatureExtractor

from mastos.features.settings import RadiomicsSettings
from mastos.imaging.patch import Patch
from mastos.runtime.arrays import Array

FEATURE_CLASSES = ("shape2D", "firstorder", "glcm", "glrlm", "glszm", "gldm", "ngtdm")

# Its warnings are advice on settings, repeated for every lesion. Real faults raise.
logging.getLogger("radiomics").setLevel(logging.ERROR)


def radiomics_features(patch: Patch, settings: RadiomicsSettings) -> dict[str, float]:
    """102 features, and 372 more with wavelets."""
    return run_pyradiomics(
        _one_slice(patch.pixels, patch.pixel_mm),
        _one_slice(patch.mask.astype("uint8"), patch.pixel_mm),
        wavelets=settings.wavelets,
        binCount=settings.bins,
    )


def run_pyradiomics(
    image: SimpleITK.Image,
    mask: SimpleITK.Image,
    classes: tuple[str, ...] = FEATURE_CLASSES,
    wavelets: bool = False,
    **options: Any,
) -> dict[str, float]:
    """In-plane features. `options` are PyRadiomics' own settings."""
    extractor = RadiomicsFeatureExtractor(**{"force2D": True, "additionalInfo": False} | options)
    extractor.disableAllFeatures()
    for name in classes:
        extractor.enableFeatureClassByName(name)
    if wavelets:
        extractor.enableImageTypeByName("Wavelet")
    return {name: float(value) for name, value in extractor.execute(image, mask).items()}


def _one_slice(values: Array, pixel_mm: float) -> SimpleITK.Image:
    image = SimpleITK.GetImageFromArray(values[None])
    image.SetSpacing((pixel_mm, pixel_mm, 1.0))
    return image
