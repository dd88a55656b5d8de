"""Nuclei as points with a class and perhaps an outline, and the interface of whatever finds them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import Protocol, Self, runtime_checkable

import numpy as np

from mastos.core.arrays import Array, Bools, Floats, Ints
from mastos.pathology.ki67.nuclei.outlines import CORNERS


class Kind(IntEnum):
    """The class of a nucleus. The first four are also the values of a label mask."""

    POSITIVE = 1
    NEGATIVE = 2
    OTHER = 3
    """Stromal, immune or normal: not counted."""
    UNCERTAIN = 4
    """Counts for neither class, and is neither right nor wrong to find."""
    UNCLASSIFIED = 5
    """A tumour nucleus whose stain was not judged."""


UNCERTAIN_UM = 5.0
"""How far around an uncertain cell nothing is known."""
TUMOUR_KINDS = (Kind.POSITIVE, Kind.NEGATIVE, Kind.UNCLASSIFIED)


@dataclass(frozen=True)
class Cells:
    """Nuclei at `xy` from the image's corner, so that the first pixel's centre is 0.5, 0.5."""

    xy: Floats
    kind: Ints
    confidence: Floats
    outline: Floats | None = None
    """Each cell's corners, counted from its `xy`. They are NaN for a cell without an outline."""

    @classmethod
    def of(cls, xy: object = (), kind: object = (), confidence: object = 1) -> Self:
        """Return cells without outlines at these points, or no cells if none is given."""
        points = np.asarray(xy, np.float32).reshape(-1, 2)
        return cls(points, np.asarray(kind, np.uint8), np.full(len(points), confidence, np.float32))

    @classmethod
    def joined(cls, parts: Sequence["Cells"]) -> Self:
        """Return the cells of all the parts together."""
        stored = [part.arrays for part in [part for part in parts if len(part)] or [cls.of()]]
        return cls(**{name: np.concatenate([arrays[name] for arrays in stored]) for name in stored[0]})

    @classmethod
    def among(cls, arrays: Mapping[str, Array]) -> Self:
        """Return the cells from stored `arrays`, which may hold other things too."""
        return cls(arrays["xy"], arrays["kind"], arrays["confidence"], arrays.get("outline"))

    def __len__(self) -> int:
        return len(self.kind)

    def __getitem__(self, rows: Bools | Ints) -> "Cells":
        return Cells(**{name: values[rows] for name, values in self.arrays.items()})

    @property
    def arrays(self) -> dict[str, Array]:
        """The arrays by name, as they are stored."""
        return {name: values for name, values in vars(self).items() if values is not None}

    @property
    def polygons(self) -> Floats:
        """The outlines' corners in the image."""
        return self.xy[:, None] + (np.full((CORNERS, 2), np.nan) if self.outline is None else self.outline)

    @property
    def positive(self) -> Bools:
        """Which cells are positive tumour nuclei."""
        return self.kind == Kind.POSITIVE

    @property
    def judged(self) -> Bools:
        """Which cells are known to be positive or negative."""
        return np.isin(self.kind, (Kind.POSITIVE, Kind.NEGATIVE))

    @property
    def unjudged(self) -> "Cells":
        """The marked nuclei that may be of either class."""
        return self[np.isin(self.kind, (Kind.UNCERTAIN, Kind.UNCLASSIFIED))]

    def moved(self, scale: float, shift: tuple[float, float] = (0, 0)) -> "Cells":
        """Return the cells shifted, and then scaled."""
        xy = ((self.xy + np.array(shift)) * scale).astype(np.float32)
        return Cells(xy, self.kind, self.confidence, None if self.outline is None else self.outline * float(scale))

    def on(self, mask: Array, pixel: float = 1) -> Array:
        """Return the value under each cell of a mask whose pixels are `pixel` wide."""
        x, y = np.clip(self.xy // pixel, 0, np.array(mask.shape[::-1]) - 1).astype(int).T
        return mask[y, x]


@dataclass(frozen=True)
class Found:
    """What a detector found, in the pixels of one window."""

    cells: Cells
    tumour: Bools | None
    """A mask of any size that spans the window, or None from a detector that cannot tell tumour."""


class Detector(Protocol):
    """Whatever finds and classifies the nuclei in a window."""

    @property
    def mpp(self) -> float:
        """The scale that it takes windows at."""

    @property
    def nucleus_um(self) -> float | None:
        """The size of the nuclei that it knows best, which a slide's are brought to. None leaves them as they are."""

    @property
    def finds(self) -> str:
        """What it counts: `tumour nuclei`, or `all nuclei`."""

    def __call__(self, pixels: Array, glass: Floats) -> Found:
        """Find the nuclei in RGB pixels, given the colour of the glass. Several threads may call it at once."""


@runtime_checkable
class Averaging(Protocol):
    """A detector that can trade time for steadiness."""

    def averaging(self) -> Detector:
        """Return the slower detector, whose cells depend less on chance."""
