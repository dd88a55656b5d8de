"""A picture of a lesion with its outline. It holds pixels only, never a tag."""

import numpy as np
from PIL import Image, ImageDraw
from skimage.segmentation import find_boundaries

from mastos.imaging.patch import Patch

_SIDE_PX = 384
_OUTLINE = (255, 176, 0)
_BAR_MM = 10


def draw_overlay(patch: Patch) -> Image.Image:
    zoom = _SIDE_PX / max(patch.mask.shape)
    size = (round(patch.mask.shape[1] * zoom), round(patch.mask.shape[0] * zoom))
    low, high = np.percentile(patch.pixels, [0.5, 99.9])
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
    return image
