"""Pictures of a lesion with its outline. They hold pixels only, never a tag."""

import numpy as np
from matplotlib import colormaps
from PIL import Image, ImageDraw
from skimage.segmentation import find_boundaries

from mastos.core.arrays import Floats
from mastos.mammography.lesions.patch import Patch

_SIDE_PX = 384
_OUTLINE = (255, 176, 0)
_BAR_MM = 10


def draw_overlay(patch: Patch, stretch: bool = True, side_px: int = _SIDE_PX) -> Image.Image:
    """Return a picture of the patch with the lesion's outline and a scale bar."""
    zoom = side_px / max(patch.mask.shape)
    size = (round(patch.mask.shape[1] * zoom), round(patch.mask.shape[0] * zoom))
    low, high = np.percentile(patch.pixels, [0.5, 99.9]) if stretch else (0, 1)
    grey = (np.clip((patch.pixels - low) / max(high - low, 1e-9), 0, 1) * 255).astype(np.uint8)
    picture = np.array(Image.fromarray(grey).resize(size, Image.Resampling.LANCZOS).convert("RGB"))
    mask = np.asarray(Image.fromarray(patch.mask.astype(np.float32)).resize(size, Image.Resampling.BILINEAR))
    picture[find_boundaries(mask >= 0.5)] = _OUTLINE

    image = Image.fromarray(picture)
    pen, top = ImageDraw.Draw(image), size[1] - 12
    end = 8 + _BAR_MM / patch.pixel_mm * zoom
    pen.rectangle((0, top - 24, max(end, 64) + 8, size[1]), fill="black")
    pen.rectangle((8, top, end, top + 4), fill="white")
    pen.text((8, top - 22), f"{_BAR_MM} mm", fill="white", font_size=18)
    if patch.is_blanked:
        pen.text((8, 8), "Left blank: the image has burned-in text", fill="white", font_size=14)
    return image


def draw_heat(patch: Patch, heat: Floats) -> Image.Image:
    """Return the overlay, and beside it the same under a heat map from 0 to 1 that spans the patch."""
    plain = draw_overlay(patch)
    level = np.asarray(Image.fromarray(heat.astype(np.float32)).resize(plain.size, Image.Resampling.BICUBIC)).clip(0, 1)
    colours, cover = colormaps["plasma"](level, bytes=True), Image.fromarray((150 * level**0.6).astype(np.uint8))
    both = Image.new("RGB", (2 * plain.width, plain.height))
    both.paste(plain)
    both.paste(Image.composite(Image.fromarray(colours[..., :3]), plain, cover), (plain.width, 0))
    return both
