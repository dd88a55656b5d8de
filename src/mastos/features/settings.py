"""Settings of lesion features."""

from pydantic import Field

from mastos.imaging.settings import SegmentationSettings
from mastos.runtime.settings import Settings


class RadiomicsSettings(Settings):
    pixel_mm: float = Field(default=0.2, ge=0.03, le=1)
    """Every lesion is resampled to this pixel size."""
    bins: int = Field(default=32, ge=4, le=256)
    """Grey levels across each lesion's own range, so bit depth does not matter."""
    wavelets: bool = False


class LesionSettings(Settings):
    segmentation: SegmentationSettings = SegmentationSettings()
    radiomics: RadiomicsSettings = RadiomicsSettings()
    margin: bool = True
    """Add features of the lesion's margin, which PyRadiomics has none of."""
    perturbation_mm: float | None = Field(default=None, gt=0, le=3)
    """Also measure development lesions with their masks changed by this much, for the stability filter."""
