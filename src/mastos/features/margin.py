"""Features of a lesion's margin: whether it is sharp or ill-defined, smooth or spiculated.

Around a circumscribed mass, brightness falls straight outward. Spicules are ridges that point outward, so
their gradients run along the outline. Each measure is a ratio, unchanged by brightness and contrast.
"""

import numpy as np
from scipy import ndimage

from mastos.imaging.patch import Patch

_SCALES_MM = (0.25, 0.5, 1.0)
_ZONES_MM = {"core": (-np.inf, -1), "border": (-1, 1), "near": (1, 3), "far": (3, 7)}


def margin_features(patch: Patch) -> dict[str, float]:
    """36 features: three measures, in four zones, at three scales. NaN for a zone that the lesion lacks."""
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
