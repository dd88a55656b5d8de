"""The three networks in a row, as a detector."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import ndimage

from mastos.core.arrays import Array, Floats
from mastos.core.device import INFERENCE_LOCK, in_full_precision
from mastos.pathology.ki67.cascade.classes import NucleusClassifier
from mastos.pathology.ki67.cascade.nuclei import NucleusFinder
from mastos.pathology.ki67.cascade.region import RegionFinder
from mastos.pathology.ki67.learning.thresholds import FAINTEST, fit_thresholds
from mastos.pathology.ki67.nuclei.cells import Found, Kind
from mastos.pathology.ki67.nuclei.patches import Patch

# A region's edge may cut through its outermost nuclei.
_BEYOND_EDGE_UM = 4
_HIGHEST_THRESHOLD = 0.8


@dataclass(frozen=True)
class Cascade:
    """Called with an RGB image, it returns the tumour region and the classified nuclei within it."""

    region: RegionFinder
    nuclei: NucleusFinder
    classes: NucleusClassifier
    thresholds: tuple[float, float] = (FAINTEST, FAINTEST)
    """The least confidence of a positive nucleus, and of a negative one."""
    nucleus_um: float | None = None
    finds: str = "tumour nuclei"

    @property
    def mpp(self) -> float:
        """The scale that images must have, in µm per pixel."""
        return self.nuclei.settings.mpp

    def calibrated(self, patches: Sequence[Patch], seed: int) -> "Cascade":
        """Return the cascade with the thresholds at which it finds as many cells as the patches have."""
        return replace(self, thresholds=fit_thresholds(self, patches, self.mpp, _HIGHEST_THRESHOLD, seed))

    def __call__(self, pixels: Array, glass: Floats | None = None) -> Found:
        with INFERENCE_LOCK, in_full_precision():
            tumour = self.region(pixels, self.mpp)
            wanted = ndimage.maximum_filter(tumour, 2 * round(_BEYOND_EDGE_UM / self.mpp) + 1)
            cells = self.nuclei(pixels, min(self.thresholds), wanted)
            cells = cells[cells.on(wanted)]
            positive = self.classes(pixels, cells.xy, self.mpp) > 0.5
        cells = replace(cells, kind=np.where(positive, Kind.POSITIVE, Kind.NEGATIVE).astype(np.uint8))
        return Found(cells[cells.confidence >= np.where(positive, *self.thresholds)], tumour)
