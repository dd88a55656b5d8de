"""A sample of a slide's windows, which is counted until it gives the global score within a margin."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Self

import numpy as np
import shapely
from shapely.geometry.base import BaseGeometry

from mastos.cohort.scores import ERRORS_FROM_A_CUTOFF
from mastos.core.arrays import Array, Floats, Ints
from mastos.pathology.ki67.nuclei.cells import Cells
from mastos.stats.sampling import effective_units, even_turns, lined_up, sampling_error
from mastos.validation.policy import CLINICAL_CUTOFFS

FEWEST_WINDOWS = 30
# The little that a larger sample would save is not worth the hot spot.
_LARGEST_SHARE = 0.75
_HAEMATOXYLIN_WEIGHT, _PLACE_WEIGHT = 0.5, 0.2
"""Against the DAB's, in choosing the strata."""


@dataclass(frozen=True)
class Sample:
    """Windows of a slide, in the order in which they are counted."""

    numbers: Ints
    """Each one's number among all the slide's windows, row by row."""
    boxes: Floats
    """The left, top, right and bottom of each one's own part, in level-0 pixels."""
    places: Ints
    """Each one's place in a line of all the windows, on which neighbours are alike."""
    windows: int
    """How many the slide has."""
    margin: float
    """In points of the score."""

    @classmethod
    def of_all(cls, boxes: Floats, stains: Floats, margin: float, seed: int) -> Self:
        """Return all windows, stratified by their place and by their haematoxylin and DAB at low power."""
        # Both stains follow the density of nuclei, so only that haematoxylin counts which the DAB does not explain.
        colours = np.linalg.qr((stains - stains.mean(axis=0))[:, ::-1])[0] * np.sqrt(len(stains))
        xy = boxes[:, :2] - boxes[:, :2].mean(axis=0)
        line = lined_up(np.column_stack([colours * (1, _HAEMATOXYLIN_WEIGHT), _PLACE_WEIGHT * xy / xy.std()]))
        places = even_turns(len(line), np.random.default_rng(seed))
        return cls(line[places], boxes[line[places]], places, len(line), margin)

    @classmethod
    def among(cls, arrays: Mapping[str, Array]) -> Self | None:
        """Return the sample from stored `arrays`, or None if they are of a full count."""
        if "sample/numbers" not in arrays:
            return None
        numbers, boxes, places, windows, margin = (arrays[f"sample/{own.name}"] for own in fields(cls))
        return cls(numbers, boxes, places, int(windows), float(margin))

    @property
    def arrays(self) -> dict[str, Array]:
        """The arrays by name, as they are stored."""
        return {f"sample/{own.name}": np.asarray(getattr(self, own.name)) for own in fields(self)}

    def beginnings(self) -> Iterator["Sample"]:
        """Yield the ever larger samples after which a count asks whether it may stop."""
        size = FEWEST_WINDOWS
        while size <= _LARGEST_SHARE * self.windows:
            yield Sample(self.numbers[:size], self.boxes[:size], self.places[:size], self.windows, self.margin)
            size += size // 10

    @property
    def share(self) -> float:
        """Its share of the slide's windows."""
        return len(self.numbers) / self.windows

    @cached_property
    def area(self) -> BaseGeometry:
        """Its windows as one shape."""
        return shapely.union_all(shapely.box(*self.boxes.T))

    def window_of(self, cells: Cells) -> Ints:
        """Return the row of each cell's window in `boxes`, or -1 for a cell in none."""
        (lefts, column), (tops, row) = (np.unique(self.boxes[:, axis], return_inverse=True) for axis in (0, 1))
        grid = np.full((len(tops) + 1, len(lefts) + 1), -1)
        grid[row + 1, column + 1] = np.arange(len(self.boxes))
        found = grid[np.searchsorted(tops, cells.xy[:, 1], "right"), np.searchsorted(lefts, cells.xy[:, 0], "right")]
        return np.where((cells.xy <= self.boxes[found, 2:]).all(axis=1), found, -1)

    def tallies(self, cells: Cells) -> tuple[Floats, Floats]:
        """Return the number of each window's positive cells, and of all its cells."""
        window, length = self.window_of(cells) + 1, len(self.boxes) + 1
        positive, every = (np.bincount(window, own, length)[1:].astype(float) for own in (cells.positive, None))
        return positive, every

    def error(self, positive: Floats, cells: Floats) -> float:
        """Return within how many points these tallies give the full count's global score, 19 times in 20."""
        return 100 * sampling_error(positive, cells, self.places, self.windows)

    def suffices(self, positive: Floats, cells: Floats) -> bool:
        """Return whether these tallies give the score within the margin, and on one side of every cut-off."""
        if effective_units(cells) < FEWEST_WINDOWS:
            return False
        error, score = self.error(positive, cells), 100 * positive.sum() / cells.sum()
        return error <= min(self.margin, *(abs(score - cut) / ERRORS_FROM_A_CUTOFF for cut in CLINICAL_CUTOFFS))
