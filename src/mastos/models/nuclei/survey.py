"""What a set of training patches holds, which decides how long to train and where to look."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from mastos.imaging.nuclei.patches import Patch
from mastos.runtime.arrays import Bools, Floats, Ints

PATCHES_IN_MEMORY = 96


@dataclass(frozen=True)
class Survey:
    """A value for each patch."""

    pixels: Ints
    cells: Ints
    judged: Ints
    outlined: Bools

    @classmethod
    def of(cls, patches: Sequence[Patch]) -> Self:
        facts = [(p.counted.size, len(p.cells), p.cells.judged.sum(), (p.outlined & p.tumour).any()) for p in patches]
        return cls(*(np.array(column) for column in zip(*facts, strict=True)))

    @property
    def chance(self) -> Floats:
        """Of drawing a crop from it. However much tumour is outlined, two crops in three show marked cells."""
        marked = self.cells > 0
        others = min(1, self.pixels[marked].sum() / max(2 * self.pixels[~marked].sum(), 1))
        weights = self.pixels * np.where(marked, 1, others)
        return weights / weights.sum()
