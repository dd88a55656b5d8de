"""A slide as `mastos view` shows it."""

import math
import threading
import weakref
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

import numpy as np
from PIL import Image

from mastos.core.arrays import Floats
from mastos.pathology.slides.pictures import LEFT_OUT_COLOURS, Canvas
from mastos.pathology.slides.quality import QualityMap
from mastos.pathology.slides.rows import slide_input
from mastos.pathology.slides.slide import Overview
from mastos.pathology.slides.source import Box
from mastos.view.images import Layer, Overlay, TiledImage, css_colour, cut, mask_shapes
from mastos.view.sources import Case, Picture

_OVERVIEW_PX, _PRINTED_PX = 2048, 1000


class OpenSlide(TiledImage):
    """A manifest row's slide, which closes when the last request that uses it has ended."""

    def __init__(self, path: Path, row: dict[str, str]) -> None:
        weakref.finalize(self, (stack := ExitStack()).close)
        # The model's output is shown at the scale that it was made at, whatever the header says.
        self.slide = stack.enter_context(replace(slide_input(row), file=path, header_is_wrong=True).open())
        self.size, self.mpp, self._lock = self.slide.size_at(1), self.slide.mpp, threading.Lock()
        self._overview_scale = 2 ** max(0, math.ceil(math.log2(max(self.size) / _OVERVIEW_PX)))
        self._overview: Image.Image | None = None

    @property
    def overview(self) -> Image.Image:
        """The whole slide at low power."""
        with self._lock:
            if self._overview is None:
                width, height = (-(-side // self._overview_scale) for side in self.size)
                self._overview = self.slide.preview((0, 0), (width, height), self._overview_scale)
            return self._overview

    def read(self, corner: tuple[int, int], size: tuple[int, int], scale: int) -> Image.Image:
        """Cut the coarsest zooms from one overview, since each would otherwise decode a whole level."""
        if scale < self._overview_scale:
            return self.slide.preview(corner, size, scale)
        return cut(self.overview, corner, size, scale // self._overview_scale)

    def canvas(self) -> Canvas:
        """Return the whole slide, to be drawn on for a report."""
        return self._canvas(self.overview, self.slide.bounds, self._overview_scale)

    def close_up(self, centre: Floats, side_px: float) -> Canvas:
        """Return a square around a place, moved to lie within the slide, to be drawn on for a report."""
        scale = math.ceil(side_px / (2 * _PRINTED_PX))
        size = np.minimum(side_px, self.size).astype(int) // scale
        x, y = (np.clip(centre - size * scale / 2, 0, self.size - size * scale) // scale).astype(int).tolist()
        box = Box(self.slide.bounds.x + x * scale, self.slide.bounds.y + y * scale, *(size * scale).tolist())
        return self._canvas(self.slide.preview((x, y), tuple(size.tolist()), scale), box, scale)

    def _canvas(self, image: Image.Image, box: Box, scale: int) -> Canvas:
        shown = Overview(np.asarray(image), np.zeros(image.size[::-1], bool), box, scale, self.mpp * scale)
        return Canvas(box, self.mpp, shown, least_side_px=_PRINTED_PX)


def quality_overlay(map_of: Callable[[Picture], QualityMap | None]) -> Overlay:
    """Return the overlay of what a model left out of a slide, with a colour for each kind of artefact."""

    def make(_: Case, picture: Picture) -> Layer:
        if not (quality := map_of(picture)):
            return {}
        shapes, legend = [], {}
        for name, mask in quality.left_out.items():
            legend[name] = colour = css_colour(LEFT_OUT_COLOURS[name])
            shapes += mask_shapes(mask, quality.downsample, colour=colour, wash=f"{colour}44")
        return {"shapes": shapes, "legend": legend}

    return Overlay("Artefacts that were left out", ("#e69f00",), make)
