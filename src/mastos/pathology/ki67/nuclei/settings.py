"""The `windows` settings of the `ki67` section of params.yaml."""

from typing import Self

from pydantic import ConfigDict, Field, PositiveFloat, model_validator

from mastos.core.settings import Settings


class WindowSettings(Settings):
    """The windows that a slide is read in. The paper's 1,536 px with 300 of overlap are 384 µm with 75."""

    size_um: float = Field(default=512, ge=128, le=2048)
    overlap_um: float = Field(default=75, ge=48)
    sampling_margin: float | None = Field(default=None, gt=0, le=5)
    """Count only until the global score is known within this many points. By default every window is counted."""

    @model_validator(mode="after")
    def _advances(self) -> Self:
        if self.overlap_um > 0.75 * self.size_um:
            raise ValueError("Keep `overlap_um` within three quarters of `size_um`")
        return self


class DetectorCard(Settings):
    """What a detector's card holds beside its networks."""

    model_config = ConfigDict(extra="ignore")

    thresholds: tuple[float, float]
    """The least confidence of a positive nucleus, and of a negative one."""
    nucleus_um: PositiveFloat | None = None
