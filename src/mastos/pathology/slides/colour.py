"""Bringing a slide's colours to a common ground: its ICC profile to sRGB, and its glass to white."""

import io
from collections.abc import Callable
from functools import lru_cache

import numpy as np
from PIL import Image, ImageCms
from scipy import ndimage

from mastos.core.arrays import Array, Floats

Recolouring = Callable[[Image.Image], Image.Image]
"""It returns an RGB picture in other colours, each of which depends on its own pixel alone."""

WHITE = 243.0
"""What glass is brought to. Scanners aim at about this, which leaves room for noise."""
_DIMMEST_GLASS = 70
_PADDING = 254


@lru_cache(8)
def to_srgb(profile: bytes) -> Recolouring | None:
    """Return what an ICC profile asks for. That is None for sRGB and, as in viewers, for one that cannot be applied."""
    try:
        # Without its cache of the last pixel, a transform may be used by several threads.
        stated, srgb = io.BytesIO(profile), ImageCms.createProfile("sRGB")
        transform = ImageCms.buildTransform(stated, srgb, "RGB", "RGB", flags=ImageCms.Flags.NOCACHE)
    except ImageCms.PyCMSError:
        return None
    colours = np.mgrid[0:256:17, 0:256:17, 0:256:17].reshape(3, 1, -1).T.astype(np.uint8)
    moved = np.abs(np.asarray(transform.apply(Image.fromarray(colours)), int) - colours)
    return transform.apply if moved.max() > 1 else None


def white_balance(glass: Floats) -> Recolouring:
    """Return what makes glass of this colour `WHITE`."""
    table = np.rint(np.arange(256) * WHITE / np.maximum(glass, 1)[:, None]).clip(0, 255).astype(int).ravel().tolist()
    return lambda picture: picture.point(table)


def is_white(glass: Floats) -> bool:
    """Return whether glass is as bright and as neutral as scanners leave it."""
    return bool(glass.min() >= 230 and np.ptp(glass) <= 6)


def bare_glass(pixels: Array) -> Floats | None:
    """Return the colour of the brightest even area of an overview, under any lamp, or None if it is all tissue."""
    green, light = pixels[..., 1], pixels.sum(axis=2, dtype=np.int16)
    even = ndimage.maximum_filter(green, 5) - ndimage.minimum_filter(green, 5) <= 4
    # Pure white may be what was never scanned.
    for scanned in (light < 3 * _PADDING, np.ones_like(even)):
        clear = even & scanned & (light >= 0.9 * np.percentile(light[scanned][::7], 99.5) if scanned.any() else False)
        if clear.mean() > 0.01:
            colours, own = pixels[clear], light[clear] // 3
            glass = np.median(colours[own == np.bincount(own).argmax()], axis=0)
            # Pale eosin is even too. It takes green above all, as few lamps do, and has nothing much darker beside it.
            is_pink = glass[1] + 3 < min(glass[0], glass[2])
            is_tissue = is_pink and (clear.mean() < 0.1 or (green < 0.7 * glass[1]).mean() < 0.002)
            if not is_tissue and glass.min() >= _DIMMEST_GLASS:
                return glass
    return None


def between_cells(pixels: Array) -> Floats:
    """Return the colour of a field's brightest twentieth, which without eosin is nearly as clear as glass."""
    colours = _within_margins(pixels).reshape(-1, 3)
    scanned = colours[colours.min(axis=1) < _PADDING]
    colours = scanned if len(scanned) > len(colours) / 100 else colours
    # By their product, the brightest colours are the same under any lamp.
    light = colours.prod(axis=1, dtype=np.float32)
    brightest = colours[light >= np.percentile(light, 95)]
    return np.maximum(np.median(brightest, axis=0), _DIMMEST_GLASS)


def corner_light(pixels: Array) -> float:
    """Return how bright a field's gaps are towards its corners, as a share of how bright they are in its middle."""
    if min(pixels.shape[:2]) < 100:
        return 1
    rows = np.array_split(pixels[..., 1], 4)
    light = np.array([[np.percentile(block, 97) for block in np.array_split(row, 4, axis=1)] for row in rows])
    return float(np.median(light[::3, ::3]) / max(np.median(light[1:3, 1:3]), 1))


def _within_margins(pixels: Array) -> Array:
    """Return the picture without plain strips along its sides, such as a screenshot's, which no lamp has lit."""
    for _ in range(2):
        green = pixels[..., 1].astype(np.int16)
        is_plain = (np.abs(green - np.median(green, axis=1, keepdims=True)) <= 2).mean(axis=1) > 0.7
        rows = np.flatnonzero(~is_plain)
        pixels = (pixels[rows[0] : rows[-1] + 1] if len(rows) > len(pixels) / 10 else pixels).swapaxes(0, 1)
    return pixels
