"""Settings of counting a slide's nuclei."""

from typing import Self

from pydantic import Field, model_validator

from mastos.runtime.settings import Settings


class WindowSettings(Settings):
    """The paper's 1,536 px with 300 of overlap, at 0.25 µm/px, are 384 µm and 75."""

    size_um: float = Field(default=512, ge=128, le=2048)
    overlap_um: float = Field(default=75, ge=48)

    @model_validator(mode="after")
    def _advances(self) -> Self:
        if self.overlap_um > 0.75 * self.size_um:
            raise ValueError("Keep `overlap_um` within three quarters of `size_um`")
        return self


class DeconvolutionSettings(Settings):
    """Optical densities are to base 10, as in QuPath."""

    nucleus_threshold: float = Field(default=0.04, gt=0, le=2)
    dab_threshold: float = Field(default=0.2, gt=0, le=2)
    min_area_um2: float = Field(default=10, gt=0)
    max_area_um2: float = Field(default=400, gt=0)
