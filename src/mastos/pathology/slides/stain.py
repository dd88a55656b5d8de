"""Stains as directions in optical density, and Macenko's normalisation (ISBI 2009)."""

import numpy as np

from mastos.core.arrays import Array, Floats

Stain = tuple[Floats, Floats]
"""A slide's glass, and its Macenko matrix."""

# The customary target: haematoxylin and eosin as columns, their 99th percentiles, and its glass.
TARGET_STAINS = np.array([[0.5626, 0.2159], [0.7201, 0.8012], [0.4062, 0.5581]])
_TARGET_STRENGTHS = np.array([1.9705, 1.0308])
TARGET_GLASS = 240.0
# Haematoxylin and DAB (Ruifrok and Johnston 2001) as columns, and the direction that neither explains.
H_DAB = np.array([[0.651, 0.269, 0.633], [0.701, 0.568, -0.713], [0.290, 0.778, 0.302]])
_LEAST_DENSITY = 0.15
_FEWEST_PIXELS = 500
_LEAST_ANGLE = np.radians(3)


def optical_density(pixels: Array, glass: Floats) -> Floats:
    """Return the natural logarithm of how much darker than the glass each channel is."""
    return np.log(glass / np.maximum(pixels, 1))


def densities(pixels: Array, glass: Floats) -> Floats:
    """Return the `optical_density` of a picture, quickly and with the channels first."""
    tables = np.log(glass[:, None] / np.maximum(np.arange(256), 1)).astype(np.float32)
    return np.stack([table[pixels[..., channel]] for channel, table in enumerate(tables)])


def eosin_share(density: Floats) -> float:
    """Return the share of pixels that absorb green above all. Haematoxylin also absorbs red, and DAB blue."""
    red, green, blue = density.T
    return float((green > 1.15 * np.maximum(red, blue) + 0.01).mean())


def find_stains(density: Floats) -> Floats | None:
    """Return haematoxylin and eosin as unit columns: the extreme directions in the plane with most of the colour."""
    stained = density[np.linalg.norm(density, axis=1) > _LEAST_DENSITY]
    if len(stained) < _FEWEST_PIXELS:
        return None
    plane = np.linalg.eigh(stained.T @ stained)[1][:, [2, 1]]
    plane[:, 0] *= np.sign(plane[:, 0].sum())
    along, across = (stained @ plane).T
    angles = np.percentile(np.arctan2(across, along), [1, 99])
    if np.ptp(angles) < _LEAST_ANGLE:
        return None
    stains = plane @ np.array([np.cos(angles), np.sin(angles)])
    # Haematoxylin takes more red.
    return stains[:, np.argsort(-stains[0])]


def macenko_matrix(pixels: Array, glass: Floats) -> Floats | None:
    """Return the 3 × 3 map from this slide's densities to the target's, or None if it does not show two stains.

    It is fitted once, to pixels from the whole slide. A fit to each tile would paint nuclei into stroma.
    """
    density = optical_density(pixels.reshape(-1, 3), glass)
    if (stains := find_stains(density)) is None:
        return None
    unmix = np.linalg.pinv(stains)
    stained = density[np.linalg.norm(density, axis=1) > _LEAST_DENSITY]
    return TARGET_STAINS * (_TARGET_STRENGTHS / np.percentile(stained @ unmix.T, 99, axis=0)) @ unmix
