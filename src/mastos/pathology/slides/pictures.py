"""Pictures over a slide's overview: quality control, and heat maps."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Self

import numpy as np
from matplotlib import colormaps
from PIL import Image, ImageDraw, ImageFont
from scipy import ndimage

from mastos.core.arrays import Array, Bools, Floats
from mastos.core.errors import InputError
from mastos.core.files import atomic
from mastos.pathology.slides.artefacts import BLUR, BUBBLE, CAPTION, EDGE, FOLD, FRAME, PEN
from mastos.pathology.slides.quality import DAMAGED
from mastos.pathology.slides.slide import Overview, Slide
from mastos.pathology.slides.source import Box
from mastos.pathology.slides.tiles import Tiles
from mastos.pathology.slides.tissue import OVERVIEW_MPP, Tissue

Colour = tuple[int, int, int]
# From Okabe and Ito's palette, which suits every kind of colour vision.
BLUE, GREEN, ORANGE, VERMILION, BLACK = (0, 114, 178), (0, 158, 115), (230, 159, 0), (213, 94, 0), (0, 0, 0)
_SKY, _YELLOW, _PURPLE = (86, 180, 233), (240, 228, 66), (204, 121, 167)
LEFT_OUT_COLOURS = {PEN: ORANGE, FOLD: _YELLOW, BLUR: _SKY, CAPTION: _PURPLE, DAMAGED: VERMILION}
LEFT_OUT_COLOURS |= {BUBBLE: (120, 40, 220), EDGE: (130, 80, 20), FRAME: (150, 150, 150)}
_LEAST_SIDE_PX, _MOST_SIDE_PX = 640, 1600
_FOOT_PX = 30


def heat_colours(values: Floats, scale: str = "viridis") -> Array:
    """Return the RGB colour of each value from 0 to 1, on the Matplotlib colour scale of this name."""
    return colormaps[scale](values, bytes=True)[..., :3]


class Canvas:
    """A picture of a slide's scanned area, drawn on in level-0 pixels, with a legend and a scale bar below."""

    def __init__(
        self, bounds: Box, mpp: float | None, overview: Overview | None = None, least_side_px: int = _LEAST_SIDE_PX
    ) -> None:
        longest = max(bounds.size)
        side = np.clip(longest / overview.downsample, least_side_px, _MOST_SIDE_PX) if overview else least_side_px
        self.bounds, self.mpp, self.zoom = bounds, mpp, float(side) / longest
        self.size = (max(1, round(bounds.width * self.zoom)), max(1, round(bounds.height * self.zoom)))
        self.image = Image.new("RGB", self.size, "white")
        if overview:
            self.image = self._fitted(Image.fromarray(overview.pixels), overview.downsample)
        self.draw = ImageDraw.Draw(self.image, "RGBA")
        self._legend: list[tuple[str, Array]] = []

    def _fitted(self, image: Image.Image, downsample: float) -> Image.Image:
        width, height = (min(a / downsample, b) for a, b in zip(self.bounds.size, image.size, strict=True))
        return image.resize(self.size, Image.Resampling.BILINEAR, (0, 0, width, height))

    def without_colour(self) -> Self:
        """Turn the picture grey, so that no stain is taken for the red or the blue of what is drawn next."""
        self.image.paste(self.image.convert("L"))
        return self

    def corners(self, box: Box) -> tuple[int, int, int, int]:
        """Return the left, top, right and bottom pixel of a box of the slide in the picture."""
        x0, x1 = ((x - self.bounds.x) * self.zoom for x in (box.x, box.x + box.width))
        y0, y1 = ((y - self.bounds.y) * self.zoom for y in (box.y, box.y + box.height))
        return round(x0), round(y0), max(round(x0), round(x1) - 1), max(round(y0), round(y1) - 1)

    def outline(self, mask: Bools, downsample: float, colour: Colour, name: str, wash: int = 0) -> None:
        """Draw the edge of a mask, tint its inside with the opacity `wash`, and name it in the legend."""
        if mask.any():
            shown = self._fitted(Image.fromarray(mask * np.uint8(255)), downsample)
            inside = np.asarray(shown) > 127
            edge = inside & ~ndimage.binary_erosion(inside, iterations=2, border_value=1)
            self.image.paste(colour, mask=Image.fromarray(np.where(edge, 255, inside * wash).astype(np.uint8)))
            self.explain(name, colour)

    @contextmanager
    def only_within(self, mask: Bools, downsample: float) -> Iterator[None]:
        """Undo, at the block's end, whatever it has drawn outside a mask."""
        before = self.image.copy()
        yield
        self.image.paste(before, mask=self._fitted(Image.fromarray(~mask * np.uint8(255)), downsample))

    def heat(self, tiles: Tiles, values: Floats, name: str, scale: str = "viridis") -> None:
        """Colour each tile by its value from 0 to 1, and add the colour scale to the legend."""
        for index, colour in enumerate(heat_colours(values, scale).tolist()):
            self.draw.rectangle(self.corners(tiles.box(index)), fill=(*colour, 140))
        self._legend.append((name, heat_colours(np.linspace(0, 1, 72), scale)))

    def explain(self, name: str, colour: Colour) -> None:
        """Add a colour to the legend."""
        self._legend.append((name, np.tile(np.array(colour, np.uint8), (12, 1))))

    def save(self, path: Path, synthetic: bool) -> None:
        """Write the picture with its scale bar and legend."""
        with atomic(path) as temporary:
            self.finished(synthetic).save(temporary, quality=90, subsampling=0)

    def finished(self, synthetic: bool) -> Image.Image:
        """Return the picture with its scale bar and legend."""
        font = ImageFont.load_default(13)
        legend = [*self._legend, ("SYNTHETIC", np.zeros((0, 3), np.uint8))] if synthetic else self._legend
        entries = [(name, swatch, len(swatch) + 18 + round(font.getlength(name))) for name, swatch in legend]
        width = max(self.size[0], 190 + sum(room for _, _, room in entries))
        page = Image.new("RGB", (width, self.size[1] + _FOOT_PX), "white")
        page.paste(self.image)
        draw, x, middle = ImageDraw.Draw(page), 8, self.size[1] + _FOOT_PX // 2
        if self.mpp:
            most_um = 110 * self.mpp / self.zoom
            lengths = [n * 10**p for n in (1, 2, 5) for p in range(-1, 6)]
            length = max((length for length in lengths if length <= most_um), default=min(lengths))
            end = x + length / self.mpp * self.zoom
            draw.line((x, middle, end, middle), "black", 3)
            draw.text((end + 6, middle), f"{length / 1000:g} mm", "black", font, "lm")
            x = 190
        for name, swatch, room in entries:
            if len(swatch):
                page.paste(Image.fromarray(np.tile(swatch, (12, 1, 1))), (x, middle - 6))
            draw.text((x + len(swatch) + 4, middle), name, "black", font, "lm")
            x += room
        return page


def backdrop(slide: Slide, at_hand: Overview | None = None) -> Overview:
    """Return an overview with as much detail as a picture can show, which is the one `at_hand` if that has enough."""
    if at_hand and max(at_hand.damaged.shape) >= _LEAST_SIDE_PX:
        return at_hand
    longest_um = max(slide.bounds.size) * slide.mpp
    try:
        return slide.overview(float(np.clip(OVERVIEW_MPP, longest_um / _MOST_SIDE_PX, longest_um / _LEAST_SIDE_PX)))
    except InputError:
        # Damage that only the picture meets must not fail the case.
        if at_hand is None:
            raise
        return at_hand


def tissue_canvas(tissue: Tissue, shown: Overview, shares: dict[str, float] | None = None) -> Canvas:
    """Return a picture of `shown` with the slide's artefacts and damage outlined, and the share of each."""
    overview, shares = tissue.overview, shares or tissue.shares()
    canvas = Canvas(overview.bounds, overview.mpp / overview.downsample, shown)
    for name, mask in tissue.artefacts.items():
        title = f"{name} {shares[name]:.1%}" if name in shares else name
        canvas.outline(mask, overview.downsample, LEFT_OUT_COLOURS[name], title, wash=70)
    canvas.outline(overview.damaged, overview.downsample, LEFT_OUT_COLOURS[DAMAGED], DAMAGED, wash=160)
    return canvas


def draw_qc(tissue: Tissue, region: Bools | None, tiles: Tiles, read: Bools, shown: Overview) -> Canvas:
    """Return the quality-control picture of tissue, region and tiles. `read` says which tiles could be read."""
    canvas, downsample = tissue_canvas(tissue, shown), tissue.overview.downsample
    for index, ok in enumerate(read):
        fill, line = (None, (*BLUE, 110)) if ok else ((*VERMILION, 160), VERMILION)
        canvas.draw.rectangle(canvas.corners(tiles.box(index)), fill, line)
    canvas.explain(f"{read.sum():,} tiles encoded", BLUE)
    if not read.all():
        canvas.explain(f"{(~read).sum():,} unreadable", VERMILION)
    canvas.outline(tissue.mask, downsample, GREEN, "tissue")
    if region is not None:
        canvas.outline(region, downsample, BLACK, "region")
    return canvas
