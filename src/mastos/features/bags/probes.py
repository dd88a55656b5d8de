"""Synthetic tiles that set an int8 encoder's ranges. They are always the same, so no slide shapes another's bag."""

import numpy as np
from scipy import ndimage

from mastos.imaging.stain import TARGET_STAINS
from mastos.runtime.arrays import Array, Floats


def probe_tiles(count: int, height: int, width: int, seed: int) -> Array:
    """Nuclei, fibres and gaps of many sizes, from pale to overstained."""
    random = np.random.default_rng(seed)

    def texture(grain: float | Floats) -> Floats:
        noise = ndimage.gaussian_filter(random.normal(size=(height, width)), grain)
        return noise / noise.std()

    tiles = []
    for _ in range(count):
        nuclei = np.clip(4 * (texture(random.uniform(1.5, 6)) - random.uniform(0, 1.8)), 0, 1)
        tissue = np.clip(5 * (texture(random.uniform(4, 20)) + random.uniform(-0.8, 2.5)), 0, 1)
        haematoxylin = nuclei * np.exp(0.25 * texture(0.8)) + 0.1
        eosin = np.exp(random.uniform(0.1, 0.6) * texture(random.uniform(0.6, 5, 2)))
        amounts = np.dstack([haematoxylin, eosin]) * tissue[..., None] * random.uniform((0.6, 0.2), (2.8, 1.4))
        tiles.append(random.uniform(230, 255) * np.exp(-amounts @ (TARGET_STAINS + random.normal(0, 0.05, (3, 2))).T))
    return np.clip(tiles, 0, 255).astype(np.uint8)
