"""How clearly an outline stands out from the tissue around it."""

from dataclasses import dataclass

import numpy as np
from PIL import Image
from scipy import ndimage

from mastos.core.arrays import Array, Bools, Floats
from mastos.mammography.images.mammogram import Mammogram

# The outline, with half its size again on every side, is resampled to a square. So lengths are in 32nds of the
# outline's size, and neither the detector's pixels nor the lesion's size decide anything.
_SIDE = 64
_RIM, _TEXTURE = 4, 5
_FEWEST_PIXELS = 20
_PLANE = np.stack([np.ones((_SIDE, _SIDE)), *np.mgrid[:_SIDE, :_SIDE]], axis=-1)


@dataclass(frozen=True)
class Conspicuity:
    """An outline against its rim, with the slope of the background taken away."""

    contrast: float
    """How much brighter it is, as a share of the step from air to dense tissue."""
    over_texture: float
    """The same difference, as a multiple of the typical ripple of the tissue nearby."""
    separation: float
    """The chance that a point inside it is brighter than a point of its rim."""

    @property
    def score(self) -> float:
        """The geometric mean of `contrast` and `over_texture`. It is negative where the outline is darker."""
        return float(np.sign(self.contrast) * np.sqrt(self.contrast * self.over_texture))


def conspicuity_of(image: Mammogram, mask: Bools) -> Conspicuity | None:
    """Return how the mask stands out, or None if the image has too little around it or in it to tell."""
    grey, inside, on_film = _squares(image.pixels, mask)
    distance = ndimage.distance_transform_edt(~inside)
    rim, around = on_film & ~inside & (distance <= _RIM), on_film & (distance > 1)
    if min(rim.sum(), around.sum(), inside.sum()) < _FEWEST_PIXELS:
        return None
    level = grey - _PLANE @ np.linalg.lstsq(_PLANE[rim], grey[rim])[0]
    step = float(np.median(level[inside]) - np.median(level[rim]))
    # The lesion is left out of the smoothing, or its own edge would count as texture.
    total, weight = (ndimage.gaussian_filter(own, _TEXTURE)[around] for own in (grey * around, around * 1.0))
    ripple = np.median(np.abs(grey[around] - total / weight))
    span = max(image.breast.dense - (image.black if image.breast.air is None else image.breast.air), 1e-6)
    separation = np.searchsorted(np.sort(level[rim]), level[inside]).mean() / rim.sum()
    return Conspicuity(step / span, step / max(float(ripple), 1e-3 * span), float(separation))


def _squares(pixels: Floats, mask: Bools) -> tuple[Floats, Bools, Bools]:
    """Return the grey levels around the mask, the mask, and which of these pixels lie on the film."""
    places = []
    for axis in (1, 0):
        first, last = np.flatnonzero(mask.any(axis=axis))[[0, -1]]
        room = (last - first + 2) // 2
        places.append(np.arange(first - room, last + 1 + room))
    rows, columns = (own.clip(0, length - 1) for own, length in zip(places, mask.shape, strict=True))
    within, on_film = np.ix_(rows, columns), np.outer(rows == places[0], columns == places[1])

    def square(values: Array) -> Floats:
        return np.asarray(Image.fromarray(values.astype(np.float32)).resize((_SIDE, _SIDE), Image.Resampling.BILINEAR))

    return square(pixels[within]).astype(float), square(mask[within] & on_film) > 0.5, square(on_film) > 0.5
