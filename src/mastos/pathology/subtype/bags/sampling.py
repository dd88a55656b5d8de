"""The tile budget: which of a slide's tiles a model reads, if it does not read them all."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from mastos.core.arrays import Floats, Ints
from mastos.pathology.slides.tiles import Tiles
from mastos.pathology.subtype.bags.files import read_features, read_header, read_tiles

# The inverse powers of the plastic number, which do in the plane what the golden ratio does on a line.
_STEPS = np.array([0.7548776662466927, 0.5698402909980532])


def even_order(tiles: Tiles) -> Ints:
    """Return the tiles' numbers in an order whose first ones, however many, are spread evenly over the tissue.

    A tile's turn depends on its place alone. So a larger sample holds every smaller one, and a slide gives the same
    sample as its whole bag does.
    """
    x, y = (tiles.corners / tiles.side * _STEPS).T
    return np.argsort((x + y) % 1, kind="stable")


@dataclass(frozen=True)
class Sample:
    """A bag as a model with this `budget` reads it. Without one, that is the whole bag."""

    path: Path
    budget: int | None = None

    @cached_property
    def order(self) -> Ints:
        """The even order of all the bag's tiles. Those without a place are taken to lie in one row."""
        if (tiles := read_tiles(self.path, slide_mpp=1)) is None:
            tiles = Tiles(np.outer(np.arange(read_header(self.path).tiles), (1, 0)), 1)
        return even_order(tiles)

    def rows(self, budget: int | None) -> Ints | slice:
        """Return the rows of the bag that a budget takes, in the bag's own order."""
        return slice(None) if budget is None else np.sort(self.order[:budget])

    def numbers(self) -> Ints:
        """Return the rows in the bag's file of the tiles that are read."""
        return np.arange(read_header(self.path).tiles)[self.rows(self.budget)]

    def features(self) -> Floats:
        """Return the features of the tiles that are read."""
        return read_features(self.path)[self.rows(self.budget)]

    def tiles(self, slide_mpp: float | None) -> Tiles | None:
        """Return where the tiles that are read lie, as `read_tiles` does."""
        tiles = read_tiles(self.path, slide_mpp)
        return tiles and tiles[self.rows(self.budget)]


def joined_features(slides: list[Sample]) -> Floats:
    """Return the tiles of one tumour's slides as one bag."""
    return slides[0].features() if len(slides) == 1 else np.concatenate([slide.features() for slide in slides])


def holds_enough(tiles: int, skipped: int, budget: int | None) -> bool:
    """Return whether a bag with these `tiles`, of a slide with `skipped` more, holds all that a budget takes."""
    return not skipped or (budget is not None and budget <= tiles)
