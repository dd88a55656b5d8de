"""A lesion's features: those of PyRadiomics, and those of its margin."""

import logging
from typing import Any

import numpy as np
import SimpleITK
from radiomics.featureextractor import RadiomicsFeatureExtractor
from scipy import ndimage

from mastos.core.arrays import Array
from mastos.core.raster import extent_of
from mastos.mammography.lesions.patch import Patch
from mastos.mammography.settings import RadiomicsSettings

FEATURE_CLASSES = ("shape2D", "firstorder", "glcm", "glrlm", "glszm", "gldm", "ngtdm")
_SCALES_MM = (0.25, 0.5, 1.0)
_ZONES_MM = {"core": (-np.inf, -1), "border": (-1, 1), "near": (1, 3), "far": (3, 7)}

# Its warnings are advice on settings, repeated for every lesion. Real faults raise.
logging.getLogger("radiomics").setLevel(logging.ERROR)


def radiomics_features(patch: Patch, settings: RadiomicsSettings) -> dict[str, float]:
    """Return PyRadiomics' 102 features of the lesion, and 372 more with wavelets."""
    # Only wavelets read the pixels around the lesion.
    part = (slice(None),) if settings.wavelets else extent_of(patch.mask, (1, 1))
    image, mask = (_one_slice(values[part], patch.pixel_mm) for values in (patch.pixels, patch.mask.astype("uint8")))
    return run_pyradiomics(image, mask, wavelets=settings.wavelets, binCount=settings.bins)


def run_pyradiomics(
    image: SimpleITK.Image,
    mask: SimpleITK.Image,
    classes: tuple[str, ...] = FEATURE_CLASSES,
    wavelets: bool = False,
    **options: Any,
) -> dict[str, float]:
    """Return the in-plane features of these classes. `options` are PyRadiomics' own settings."""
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


def margin_features(patch: Patch) -> dict[str, float]:
    """Return 36 features: three measures, in four zones, at three scales. A zone that the lesion lacks gives NaN."""
    distance = patch.signed_distance_mm()
    outward_y, outward_x = np.gradient(ndimage.gaussian_filter(distance, 0.6 / patch.pixel_mm))
    length = np.hypot(outward_y, outward_x) + 1e-12
    contrast = patch.pixels[distance <= 5].std()
    features = {}
    for scale in _SCALES_MM:
        # Never under 0.8 px, where a sampled Gaussian's derivative is no longer one.
        sigma = max(scale / patch.pixel_mm, 0.8)
        dy, dx = (ndimage.gaussian_filter(patch.pixels, sigma, order) / patch.pixel_mm for order in ((1, 0), (0, 1)))
        strength = np.hypot(dy, dx) + 1e-12
        fall = -(dy * outward_y + dx * outward_x) / length
        along = ((dy * outward_x - dx * outward_y) / length / strength) ** 2
        for name, (inner, outer) in _ZONES_MM.items():
            zone = (distance > inner) & (distance <= outer)
            values = [np.nan] * 3
            if zone.any() and contrast > 0:
                values = [fall[zone].sum() / strength[zone].sum(), along[zone].mean(), strength[zone].mean() / contrast]
            for measure, value in zip(("RadialGradient", "Tangential", "Sharpness"), values, strict=True):
                features[f"margin-{scale:g}mm_{name}_{measure}"] = float(value)
    return features
