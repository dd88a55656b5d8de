"""The baseline, in QuPath's manner: unmix the stains, part the nuclei by watershed, and threshold their DAB."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from mastos.core.arrays import Array, Floats
from mastos.core.raster import filled
from mastos.pathology.ki67.nuclei.cells import Cells, Found, Kind
from mastos.pathology.ki67.nuclei.outlines import split_touching
from mastos.pathology.ki67.settings import DeconvolutionSettings
from mastos.pathology.slides.stain import H_DAB

_SMOOTHING_UM, _BACKGROUND_UM = 1.0, 24.0
_DARKEST_BACKGROUND = 0.5


@dataclass(frozen=True)
class Deconvolution:
    """A detector that needs no training. It cannot tell tumour, so it finds every nucleus."""

    settings: DeconvolutionSettings
    mpp: float = 0.5
    nucleus_um: float = 9.0
    finds: str = "all nuclei"

    def __call__(self, pixels: Array, glass: Floats) -> Found:
        density = np.log10(glass.astype(np.float32) / np.maximum(pixels, 1, dtype=np.float32))
        haematoxylin, dab = np.moveaxis(density @ np.linalg.inv(H_DAB)[:2].T.astype(np.float32), 2, 0)
        stain = ndimage.gaussian_filter(haematoxylin + dab, _SMOOTHING_UM / self.mpp)
        background = np.minimum(ndimage.grey_opening(stain, round(_BACKGROUND_UM / self.mpp) | 1), _DARKEST_BACKGROUND)
        # Where the stain curves down it is a nucleus, and where it curves up, the gap between two.
        rounded = (ndimage.gaussian_laplace(stain, _SMOOTHING_UM / self.mpp) < 0) | (stain > 2 * _DARKEST_BACKGROUND)
        mask = rounded & (stain - background > self.settings.nucleus_threshold)
        # A nucleus may be pale in its middle. A larger hole is tissue within a dark rim, such as a bubble's.
        holes = ndimage.label(filled(mask) & ~mask)[0]
        mask |= (holes > 0) & (np.bincount(holes.ravel()) * self.mpp**2 <= self.settings.max_area_um2)[holes]
        labels = split_touching(mask, self.mpp)
        (y, x), nucleus = np.nonzero(labels), labels[labels > 0]
        area = np.bincount(nucleus)
        kept = (area * self.mpp**2 >= self.settings.min_area_um2) & (area * self.mpp**2 <= self.settings.max_area_um2)
        sums = (np.bincount(nucleus, values) for values in (x + 0.5, y + 0.5, dab[y, x]))
        across, down, brown = (total[kept] / area[kept] for total in sums)
        kinds = np.where(brown > self.settings.dab_threshold, Kind.POSITIVE, Kind.NEGATIVE)
        return Found(Cells.of(np.column_stack([across, down]), kinds), None)
