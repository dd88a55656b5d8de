"""Pictures of a lesion with its outline. They hold pixels only, never a tag."""

from functools import cache

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from mastos.core.arrays import Floats
from mastos.mammography.lesions.patch import Patch

_SIDE_PX = 384
_OUTLINE = (255, 176, 0)
_WHITE, _BAR_MM = 254, 10
_font = cache(ImageFont.load_default)


def draw_overlay(patch: Patch, stretch: bool = True, side_px: int = _SIDE_PX) -> Image.Image:
    """Return a picture of the patch with the lesion's outline and a scale bar. It has a palette."""
    zoom = side_px / max(patch.mask.shape)
    size = (round(patch.mask.shape[1] * zoom), round(patch.mask.shape[0] * zoom))
    low, high = np.percentile(patch.pixels, [0.5, 99.9]) if stretch else (0, 1)
    grey = (np.clip((patch.pixels - low) / max(high - low, 1e-9), 0, 1) * 255).astype(np.uint8)
    image = Image.fromarray(grey).resize(size, Image.Resampling.LANCZOS)
    mask = np.asarray(Image.fromarray(patch.mask * np.uint8(255)).resize(size, Image.Resampling.BILINEAR)) > 127
    edge = np.zeros_like(mask)
    for own, steps in ((edge, mask[1:] != mask[:-1]), (edge.T, mask.T[1:] != mask.T[:-1])):
        own[1:] |= steps
        own[:-1] |= steps
    # A picture with a palette is written in a third of the time. The outline takes the place of the last grey.
    image = Image.fromarray(np.where(edge, 255, np.asarray(image).clip(max=_WHITE)).astype(np.uint8))

    pen, top = ImageDraw.Draw(image), size[1] - 12
    end = 8 + _BAR_MM / patch.pixel_mm * zoom
    pen.rectangle((0, top - 24, max(end, 64) + 8, size[1]), fill=0)
    pen.rectangle((8, top, end, top + 4), fill=_WHITE)
    pen.text((8, top - 22), f"{_BAR_MM} mm", fill=_WHITE, font=_font(18))
    if patch.is_blanked:
        pen.text((8, 8), "Left blank: the image has burned-in text", fill=_WHITE, font=_font(14))
    image.putpalette([*np.repeat(range(255), 3).tolist(), *_OUTLINE])
    return image


def draw_heat(patch: Patch, heat: Floats) -> Image.Image:
    """Return the overlay, and beside it the same under a heat map from 0 to 1 that spans the patch."""
    from matplotlib import colormaps

    plain = draw_overlay(patch).convert("RGB")
    level = np.asarray(Image.fromarray(heat.astype(np.float32)).resize(plain.size, Image.Resampling.BICUBIC)).clip(0, 1)
    colours, cover = colormaps["plasma"](level, bytes=True), Image.fromarray((150 * level**0.6).astype(np.uint8))
    both = Image.new("RGB", (2 * plain.width, plain.height))
    both.paste(plain)
    both.paste(Image.composite(Image.fromarray(colours[..., :3]), plain, cover), (plain.width, 0))
    return both
