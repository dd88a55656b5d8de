"""Simulated changes to a Ki67 field. Each takes RGB pixels and their scale, and returns them changed."""

import io
import zlib
from functools import partial

import numpy as np
from PIL import Image
from scipy import ndimage
from skimage.color import hed2rgb, rgb2hed

Field = tuple[np.ndarray, float]


def _bytes(pixels: np.ndarray) -> np.ndarray:
    return np.rint(pixels).clip(0, 255).astype(np.uint8)


def blurred(sd_um: float, pixels: np.ndarray, mpp: float) -> Field:
    return _bytes(ndimage.gaussian_filter(pixels * 1.0, (sd_um / mpp, sd_um / mpp, 0))), mpp


def counterstained(share: float, pixels: np.ndarray, mpp: float) -> Field:
    """By scikit-image's stain vectors, which are not those that Mastos corrects by."""
    return _bytes(pixels / hed2rgb(rgb2hed(pixels) * [1 - share, 0, 0]).clip(1e-3)), mpp


def lit(gains: tuple[float, float, float], pixels: np.ndarray, mpp: float) -> Field:
    return _bytes(pixels * np.array(gains)), mpp


def folded(seed: int, pixels: np.ndarray, mpp: float) -> Field:
    """A second layer of the section, in a bent band of 20 to 50 µm that lies otherwise on each field."""
    random = np.random.default_rng([seed, zlib.crc32(pixels.tobytes())])
    y, x = (np.indices(pixels.shape[:2]) - np.array(pixels.shape[:2])[:, None, None] / 2) * mpp
    turn, width, shift, bend = random.uniform([0, 20, -30, -0.002], [np.pi, 50, 30, 0.002])
    across, along = x * np.cos(turn) + y * np.sin(turn), y * np.cos(turn) - x * np.sin(turn)
    band = ndimage.gaussian_filter(1.0 * (np.abs(across - shift - bend * along**2) < width / 2), 1 / mpp)
    layer = np.minimum(np.roll(pixels, random.integers(20 / mpp, 60 / mpp, 2), (0, 1)) / 250, 1)
    return _bytes(pixels * layer ** band[..., None]), mpp


def misstated(factor: float, pixels: np.ndarray, mpp: float) -> Field:
    return pixels, mpp * factor


def recoloured(gains: tuple[float, ...], gamma: float, saturation: float, pixels: np.ndarray, mpp: float) -> Field:
    """A camera's white balance, tone curve and saturation, which training's augmentation does not imitate."""
    grey = pixels.mean(axis=2, keepdims=True)
    return _bytes(255 * np.clip((grey + saturation * (pixels - grey)) / 255 * gains, 0, 1) ** gamma), mpp


def compressed(pixels: np.ndarray, mpp: float) -> Field:
    Image.fromarray(pixels).save(stream := io.BytesIO(), "JPEG", quality=70)
    return np.asarray(Image.open(stream)), mpp


def rescanned(new_mpp: float, pixels: np.ndarray, mpp: float) -> Field:
    side = round(len(pixels) * mpp / new_mpp)
    return np.asarray(Image.fromarray(pixels).resize((side, side), Image.Resampling.LANCZOS)), mpp * len(pixels) / side


MILD = {
    "a cool, bright scanner": partial(recoloured, (1.03, 1.07, 1.15), 0.85, 1.15),
    "a warm, dark scanner": partial(recoloured, (1.04, 0.98, 0.96), 1.15, 0.85),
    "JPEG quality 70": compressed,
    **{f"{mpp} µm/px": partial(rescanned, mpp) for mpp in (0.35, 0.5)},
}
_CASTS = {"yellow": (1, 0.88, 0.62), "blue": (0.78, 0.9, 1.03), "magenta": (1, 0.82, 0.97)}
DAMAGE = {
    "blur": {f"{sd} µm": partial(blurred, sd) for sd in (1, 2, 3)},
    "counterstain": {f"{share:.0%}": partial(counterstained, share) for share in (0.5, 0.3)},
    "colour cast": {name: partial(lit, gains) for name, gains in _CASTS.items()},
    "dim lamp": {"60%": partial(lit, (0.6, 0.6, 0.6))},
    "fold": {"one": partial(folded, 1), "another": partial(folded, 2)},
    "scale": {f"× {factor:.3g}": partial(misstated, factor) for factor in (1.6, 2, 1 / 1.6, 1 / 2)},
}
